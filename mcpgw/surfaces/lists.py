"""The four lists. They come from the catalog, in one page, and start no server that has been listed before."""

from typing import Any

from mcpgw.core.view import View
from mcpgw.protocol import wire
from mcpgw.surfaces import prompts, resources, tools

# For each method, the kind of `list_changed` that covers it.
KINDS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resources",
}


def needs_catalog(view: View, method: str) -> bool:
    return method != "tools/list" or "direct" in view.plan.surfaces or bool(view.plan.pinned)


def answer(view: View, method: str, version: str) -> bytes:
    """Meant for `View.memo`."""
    result: dict[str, Any]
    if method == "tools/list":
        result = {"tools": tools.listed(view, version)}
    elif method == "prompts/list":
        result = {"prompts": prompts.listed(view)}
    elif method == "resources/list":
        result = {"resources": resources.listed(view, "resources")}
    else:
        result = {"resourceTemplates": resources.listed(view, "templates")}
    return wire.encode(result)
