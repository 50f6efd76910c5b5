"""Hot reload."""

from collections.abc import Callable

import anyio

from mcpgw.config.plan import Plan
from mcpgw.config.source import Source


class Reloader:
    def __init__(self, source: Source, plan: Plan, apply: Callable[[Plan], object]) -> None:
        self._source, self._plan, self._apply = source, plan, apply

    async def run(self) -> None:
        await anyio.sleep_forever()

    def status(self) -> dict[str, object]:
        return {}
