"""The log on stderr. Others' text in it is kept from posing as a line of ours, or steering a terminal."""

import logging

from mcpgw.cli.common import printable
from mcpgw.config.plan import Plan


class _Formatter(logging.Formatter):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if record.exc_info or record.name != "mcpgw":  # our own messages are masked where they are made
            text = self._plan.mask(text)
        return "mcpgw: " + printable(text).replace("\n", "\n    ")


def log_to_stderr(plan: Plan, level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(plan))
    handler.addFilter(lambda record: record.name in ("mcpgw", "asyncio"))  # HTTP libraries log URLs and headers
    logging.getLogger().addHandler(handler)
    logging.getLogger("mcpgw").setLevel(logging.DEBUG if plan.debug else level)
