"""A tool's arguments: opened one level, so that they can be checked, and otherwise left as they were written."""

from contextlib import suppress
from typing import Any

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from mcpgw.catalog.listing import Tool
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError

Arguments = dict[str, Any]  # each value is Raw

_OBJECT = Decoder(dict[str, Raw])
_CONTAINER = Decoder(dict[str, Raw] | list[Raw])


def read(raw: Raw, nesting: int) -> Arguments:
    """They may be absent, or be JSON inside a string: some models can send nothing else."""
    try:
        arguments = _OBJECT.decode(raw)
    except DecodeError:
        if wire.opens_with(raw) == '"':
            raw = Raw(_unquoted(raw))
        try:
            arguments = {} if bytes(raw) in (b"", b"null") else wire.members(raw)
        except (DecodeError, RecursionError) as error:
            raise GatewayError("INVALID_ARGUMENTS", f"the tool's arguments must be a JSON object: {error}") from None
    if len(raw) > nesting:
        _check_nesting(raw, nesting)
    return arguments


def unquote_containers(arguments: Arguments, tool: Tool, nesting: int) -> None:
    """A string that holds JSON becomes that JSON, where the schema wants an object or array and no string."""
    for name in tool.containers:
        if name in arguments and wire.opens_with(arguments[name]) == '"':
            inner = Raw(_unquoted(arguments[name]))
            _check_nesting(inner, nesting)
            with suppress(DecodeError):  # then the server can say what is wrong with it
                wire.decode(inner, _CONTAINER)
                arguments[name] = inner


def check_required(arguments: Arguments, tool: Tool) -> None:
    for name in tool.required:
        if name not in arguments:
            missing = ", ".join(name for name in tool.required if name not in arguments)
            why = f"missing required arguments: {missing}. Send them in args, as an object or as a string of JSON."
            raise GatewayError("INVALID_ARGUMENTS", why, schema=wire.members(tool.definition).get("inputSchema"))


def _unquoted(string: Raw) -> bytes:
    text: str = wire.plain(string)
    data = text.encode().strip()
    with suppress(DecodeError, RecursionError):
        wire.decode(data, _CONTAINER)
        return wire.one_line(data)  # only now: in valid JSON, no line break lies inside a string
    return data


def _check_nesting(raw: Raw, limit: int) -> None:
    if wire.nests_deeper(raw, limit):
        raise GatewayError("LIMIT_EXCEEDED", f"the arguments nest deeper than limits.nesting ({limit})")
