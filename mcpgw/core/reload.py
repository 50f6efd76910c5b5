"""Hot reload: notice that a file has changed, wait until it is still, compile it, and hand over the new Plan.

The files are polled. A few `stat` calls twice a second cost nothing measurable, and unlike change notifications
they see saves by rename, swapped links and network drives in the same way on every system.
"""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from mcpgw.config.files import Stamp, stamp
from mcpgw.config.plan import Plan
from mcpgw.config.problems import ConfigError
from mcpgw.config.source import Source

log = logging.getLogger("mcpgw")

POLL_SECONDS = 0.5


class Reloader:
    def __init__(self, source: Source, plan: Plan, apply: Callable[[Plan], object]) -> None:
        """`plan` is what `source` last loaded."""
        self._source, self._plan, self._apply = source, plan, apply
        self._good = source.files.seen  # the files, as they were when the Plan was made
        self._asked = False
        self._attempts = self._successes = 0
        self._last_attempt: str | None = None
        self._last_success: str | None = None
        self._last_error: str | None = None

    async def run(self) -> None:
        if sys.platform != "win32":
            with suppress(RuntimeError):  # only the main thread gets signals
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._ask)
        before = self._source.files.seen
        while True:
            await asyncio.sleep(POLL_SECONDS)
            now = self._stamps()
            if self._asked or (now != self._source.files.seen and now == before):
                self._asked = False
                await self._reload()
            before = now

    def status(self) -> dict[str, object]:
        return {
            "attempt_count": self._attempts,
            "success_count": self._successes,
            "last_attempt": self._last_attempt,
            "last_success": self._last_success,
            "last_error": self._last_error,
        }

    def _ask(self) -> None:
        self._asked = True

    def _stamps(self) -> dict[str, Stamp | None]:
        return {path: stamp(path) for path in self._source.files.seen}

    async def _reload(self) -> None:
        self._attempts += 1
        self._last_attempt = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        try:
            plan = await asyncio.to_thread(self._source.load)
            if self._stamps() != self._source.files.seen:
                return  # it was saved again meanwhile, so this may be half a file
            self._refuse_losses(plan)
            if plan != self._plan:
                self._apply(plan)
                log.info("reloaded %s", plan.config_path)
        except Exception as error:  # nothing in a file may end a running gateway
            unexpected = not isinstance(error, ConfigError)
            self._last_error = self._plan.mask(str(error)) if unexpected else str(error)
            log.error("the last good config stays in force: %s", self._last_error, exc_info=unexpected)
            return
        for warning in plan.warnings:
            if warning not in self._plan.warnings:
                log.warning("%s", warning)
        self._plan, self._good = plan, self._source.files.seen
        self._successes += 1
        self._last_success, self._last_error = self._last_attempt, None

    def _refuse_losses(self, plan: Plan) -> None:
        """A Plan can be valid and still be the work of an accident."""
        if plan.config_path != self._plan.config_path:
            why = "is gone, hidden, or not trusted since it changed (`mcpgw trust`)"
            raise ConfigError(f"{self._plan.config_path} {why}; a new start would use {plan.config_path}")
        # Without its rules file, discovery may have gone on to another.
        replaced = {self._plan.rules_path} if self._plan.rules_path and plan.rules_path else set()
        for path in self._source.files.needed | replaced:
            was, now = self._good.get(path), stamp(path)
            if was and was.size and not (now and now.size):
                raise ConfigError(f"{path} is gone or empty; restore it, or restart the gateway")
        if plan.agents is None and self._plan.agents is not None:
            raise ConfigError(
                f"{plan.config_path}: the `agents` section is gone; restart the gateway to allow everything"
            )
