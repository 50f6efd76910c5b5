"""The event loop, and the two ways in which work is put off: to a task, or to the end of this turn."""

import asyncio
import gc
import logging
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger("mcpgw")
T = TypeVar("T")

_tasks: set["asyncio.Task[Any]"] = set()  # the loop itself holds tasks only weakly


def run(main: Coroutine[Any, Any, T]) -> T:
    gc.freeze()  # what is loaded by now stays, so the collector need never look at it
    gc.set_threshold(2000)
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


def spawn(work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_reap)
    return task


def _reap(task: "asyncio.Task[Any]") -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log.error("a background task failed", exc_info=error)


class Turn:
    """Gathers writes while one read is handled, so that thirty calls cost the system calls of one."""

    def __init__(self) -> None:
        self.reading = False  # a reader is at work, and will call `end`
        self._due: list[Callable[[], None]] = []

    def at_end(self, flush: Callable[[], None], first: bool = False) -> None:
        if not (self.reading or self._due):
            asyncio.get_running_loop().call_soon(self.end)
        if first:
            self._due.insert(0, flush)
        else:
            self._due.append(flush)

    def end(self) -> None:
        self.reading = False
        due, self._due = self._due, []
        for flush in due:
            try:
                flush()
            except Exception:
                log.exception("could not write")


turn = Turn()
