"""Just enough MCP to serve plain, read-only functions as tools on stdio."""

import inspect
import json
import sys

TYPES = {str: "string", int: "integer", bool: "boolean"}
VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


def definition(function):
    parameters = inspect.signature(function).parameters.values()
    schema = {
        "type": "object",
        "properties": {p.name: {"type": TYPES[p.annotation]} for p in parameters},
        "required": [p.name for p in parameters if p.default is p.empty],
    }
    about = {"name": function.__name__, "description": inspect.getdoc(function)}
    return {**about, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


def call(function, arguments):
    try:
        return {"content": [{"type": "text", "text": str(function(**arguments))}]}
    except Exception as error:
        return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}


def serve(name, *functions):
    tools = {function.__name__: function for function in functions}
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method, params = message.get("method"), message.get("params") or {}
        if "id" not in message:
            continue
        if method == "initialize":
            version = params["protocolVersion"] if params["protocolVersion"] in VERSIONS else VERSIONS[0]
            info = {"name": name, "version": "1"}
            reply = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
        elif method == "ping":
            reply = {"result": {}}
        elif method == "tools/list":
            reply = {"result": {"tools": [definition(function) for function in functions]}}
        elif method != "tools/call":
            reply = {"error": {"code": -32601, "message": "method not found"}}
        elif params["name"] in tools:
            reply = {"result": call(tools[params["name"]], params.get("arguments") or {})}
        else:
            reply = {"error": {"code": -32602, "message": "unknown tool"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
