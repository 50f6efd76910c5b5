"""What a model is told about the gateway when it connects."""

from mcpgw.core.view import View


def instructions(view: View) -> str:
    return f"A gateway to the tools of these servers: {', '.join(view.servers)}."[:2000]
