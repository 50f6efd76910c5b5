"""Processes, pipes and signals on Linux and macOS. `windows` has the same names."""

import asyncio
import fcntl
import os
import resource
import signal
import stat
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any

from mcpgw.config.plan import Local

# Each line is the whole list of our process groups. The input ends when the gateway does, even by `kill -9`.
_WATCHDOG = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 0.5
for group in $groups; do kill -s KILL -- "-$group"; done
"""


class _Watchdog:
    """A shell that outlives us just long enough to end our servers. It runs only while a server does."""

    def __init__(self) -> None:
        self.groups: set[int] = set()
        self._shell: Popen[bytes] | None = None

    def start(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            argv, env = ["/bin/sh", "-c", _WATCHDOG], {"PATH": os.environ.get("PATH", os.defpath)}
            self._shell = Popen(
                argv, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=env, start_new_session=True
            )

    def tell(self, *more: int) -> None:
        if self._shell and self._shell.stdin:
            with suppress(BrokenPipeError):
                self._shell.stdin.write(" ".join(map(str, (*self.groups, *more))).encode() + b"\n")

    def forget(self, group: int) -> None:
        self.groups.discard(group)
        self.tell()
        if self._shell and not self.groups:
            self._shell.communicate()
            self._shell = None


_watchdog = _Watchdog()


class Tree:
    """A server, and all that it starts, in a process group of their own."""

    def __init__(self, local: Local) -> None:
        allow_more_files()
        _watchdog.start()
        try:
            self.process = Popen(
                local.argv,
                0,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=local.cwd,
                env=local.env,
                start_new_session=True,
                preexec_fn=lambda: _watchdog.tell(os.getpid()),  # so there is no moment at which it runs unwatched
            )
        except BaseException:
            _watchdog.forget(0)
            raise
        _watchdog.groups.add(self.process.pid)

    def alive(self) -> bool:
        return self._signal(0)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        _watchdog.forget(self.process.pid)

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self.process.pid, number)
        except (ProcessLookupError, PermissionError):  # macOS says the second of a group of zombies
            return False
        return True


def for_loop(pipe: Any) -> Any:
    """Hand a pipe over to uvloop, which would otherwise close its descriptor twice."""
    with pipe:
        return open(os.dup(pipe.fileno()), pipe.mode, 0, closefd=False)


def pollable(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def widen(pipe: IO[bytes] | None) -> None:
    """Let large messages through in fewer steps. Linux rations pipe memory, so only pipes that need it get it."""
    if pipe and hasattr(fcntl, "F_SETPIPE_SZ"):
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)


def allow_more_files() -> None:
    """Each running server takes three descriptors, and macOS starts us with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 10_240:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (10_240 if hard < 0 else min(hard, 10_240), hard))
