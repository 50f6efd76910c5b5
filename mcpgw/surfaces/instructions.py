"""What a model is told about the gateway when it connects, and which servers it can use."""

import re
from collections.abc import Callable

from mcpgw.core.view import View

INSTRUCTIONS = 2000  # bytes; some clients cut them off at 2 KB

# The way to use it comes first: some clients show only the beginning.
_WAYS = {
    "search": "Their tools are not listed: before you decide that there is none for a task, call gateway_search with "
    'keywords (service, verb, object, such as "calendar create event"). Then call gateway_invoke with a result\'s id '
    "and args that follow its params, where ? marks an optional one and a bare name is a string.",
    "browse": "Call get_server_tools to see one server's tools, then execute_tool.",
    "direct": "Their tools are listed as server__tool.",
}


def instructions(view: View) -> str:
    text = "This is a gateway to other MCP servers. "
    text += next((way for surface, way in _WAYS.items() if surface in view.plan.surfaces), "")
    if view.plan.agents is not None and view.pinned is None:
        text += " If your instructions give you an agent_id, pass it in every call."
    if view.servers:
        room = INSTRUCTIONS - len(text) - len("\nServers:\n")
        text += f"\nServers:\n{_described(view, room) or _names(view, room, _bytes)}"
    return text


def server_names(view: View, with_agent_id: bool) -> str:
    """A sentence for the end of a tool's description. With it, the five tools stay within 400 tokens."""
    return f" Servers: {_names(view, 17 if with_agent_id else 40, _tokens)}" if view.servers else ""


def _described(view: View, room: int) -> str:
    """A line for each server, with as much of its description as fits. Empty if too little would."""
    for chars in (200, 100, 50):
        lines = [f"{_line(name)}: {_line(s.description, chars)}".removesuffix(": ") for name, s in view.servers.items()]
        if len((text := "\n".join(lines)).encode()) <= room:
            return text
    return ""


def _names(view: View, room: int, size: Callable[[str], int]) -> str:
    names = [_line(name) for name in view.servers]
    text = ", ".join(names)
    if size(text) <= room:
        return text
    left = room - size(f"and {len(names)} more")
    fitting = [name for name in names if (left := left - size(f"{name}, ")) >= 0]
    return ", ".join([*fitting, f"and {len(names) - len(fitting)} more"])


def _bytes(text: str) -> int:
    return len(text.encode())


def _tokens(text: str) -> int:
    """An estimate on the high side: a few letters, a few digits or any other sign make one."""
    return len(re.findall(r"[a-zA-Z][a-z]{0,6}|[0-9]{1,3}|\S", text))


def _line(text: str, chars: int = 200) -> str:
    line = " ".join(text.split())
    return line if len(line) <= chars else line[:chars].rsplit(" ", 1)[0] + "…"
