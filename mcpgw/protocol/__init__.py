"""JSON-RPC and the MCP revisions. No I/O happens here."""
