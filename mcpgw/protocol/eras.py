"""The MCP revisions, and what must change when a message crosses from one to another.

"Modern" is 2026-07-28, where each request stands alone. "Legacy" is every revision that opens with `initialize`.
"""

from typing import Any

from msgspec import DecodeError, Raw

from mcpgw import __version__
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, MISSING_CAPABILITY, URL_ELICITATION_REQUIRED
from mcpgw.protocol.wire import Result

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
SUPPORTED = (MODERN, *LEGACY)
IMPLEMENTATION = {"name": "mcpgw", "version": __version__}

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
# What a server may ask of a client, and the capability that the client needs for it.
QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
LIST_CHANGES = {"tools": "toolsListChanged", "prompts": "promptsListChanged", "resources": "resourcesListChanged"}
ROUND_TRIP_METHODS = ("tools/call", "prompts/get", "resources/read")
EVERY_CAPABILITY: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}

_BLOCKS_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def relayable(capabilities: dict[str, Any]) -> dict[str, Any]:
    """The client's capabilities that still work with the gateway in between."""
    return {name: value for name, value in capabilities.items() if name in EVERY_CAPABILITY and isinstance(value, dict)}


def request_meta(capabilities: dict[str, Any], log_level: str | None = None) -> dict[str, Any]:
    """What every modern request carries."""
    meta = {VERSION: MODERN, CAPABILITIES: capabilities, CLIENT_INFO: IMPLEMENTATION}
    return {**meta, LOG_LEVEL: log_level} if log_level else meta


def can_answer(capabilities: dict[str, Any], method: str, params: dict[str, Any]) -> bool:
    declared = capabilities.get(QUESTIONS.get(method, ""))
    if declared is None:
        return False
    if method == "elicitation/create":
        return (wire.plain(params.get("mode")) or "form") in tuple(declared or ["form"])
    return "tools" not in params or "tools" in declared


def client_acts_on(code: int, version: str, retrying: bool) -> bool:
    """Whether a server's error is meant for the client's program, and not for its model."""
    if version == MODERN:
        return code == MISSING_CAPABILITY or (retrying and code == INVALID_PARAMS)
    return code == URL_ELICITATION_REQUIRED and bool(version)


def from_modern(fields: Result) -> Result:
    """A modern server's result, without the stamps that belong to that hop."""
    if wire.plain(fields.get("resultType")) == "complete":
        del fields["resultType"]
    if meta := _object(fields.get("_meta")):
        meta.pop(SERVER_INFO, None)
        if meta:
            fields["_meta"] = meta
        else:
            del fields["_meta"]
    return fields


def for_client(result: Result, method: str, version: str) -> Result:
    """A result as the client's revision requires it."""
    if version == MODERN:
        if "resultType" not in result and method.endswith(("/list", "/read", "/discover")):
            # What an agent sees depends on its rules, so no cache may share it.
            result = {"ttlMs": 0, **result, "cacheScope": "private"}
        meta = {**_object(result.get("_meta")), SERVER_INFO: IMPLEMENTATION}
        return {"resultType": "complete", **result, "_meta": meta}
    if version < "2025-06-18":
        result = _without_new_blocks(result, version)
    structured = result.get("structuredContent")
    if isinstance(structured, Raw) and (first := wire.opens_with(structured)) != "{":
        if first == "n":  # null, which strict clients refuse
            return {key: value for key, value in result.items() if key != "structuredContent"}
        return {**result, "structuredContent": {"result": structured}}
    return result


def _without_new_blocks(fields: dict[str, Any], version: str) -> dict[str, Any]:
    """An old client fails the whole result on a kind of block that it does not know, so such a block becomes text."""

    def older(block: Raw) -> Any:
        parts = wire.members(block)
        if version >= _BLOCKS_SINCE.get(str(wire.plain(parts.get("type"))), ""):
            return block
        if parts.pop("data", None):
            parts["omitted"] = f"protocol {version} cannot carry this"
        return {"type": "text", "text": wire.encode(parts).decode()}

    try:
        if "content" in fields:
            return {**fields, "content": [older(block) for block in wire.items(wire.encode(fields["content"]))]}
        if "messages" in fields:
            messages = map(wire.members, wire.items(wire.encode(fields["messages"])))
            return {**fields, "messages": [{**message, "content": older(message["content"])} for message in messages]}
    except (DecodeError, KeyError):
        pass  # not the shape that the spec gives: the client can judge it
    return fields


def _object(value: Any) -> dict[str, Any]:
    is_object = isinstance(value, dict) or (isinstance(value, Raw) and wire.opens_with(value) == "{")
    return wire.members(value) if is_object else {}
