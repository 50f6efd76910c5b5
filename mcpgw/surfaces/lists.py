"""The four lists. They come from the catalog, in one page, and start no server that has been listed before."""

from msgspec import Raw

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


def answer(view: View, method: str, version: str) -> wire.Result:
    """Meant for `View.memo`, so the list is encoded once, and is quick to compare."""
    if method == "tools/list":
        field, items = "tools", tools.listed(view, version)
    elif method == "prompts/list":
        field, items = "prompts", prompts.listed(view)
    elif method == "resources/list":
        field, items = "resources", resources.listed(view, "resources")
    else:
        field, items = "resourceTemplates", resources.listed(view, "templates")
    return {field: Raw(wire.encode(items))}
