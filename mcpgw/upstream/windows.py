"""Processes, pipes and signals on Windows. `posix` has the same names."""

import asyncio
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any

from mcpgw.config.plan import Local

assert sys.platform == "win32"


class Tree:
    """A server, and all that it starts, in a job object. Windows ends the job when we end, however we do."""

    def __init__(self, local: Local) -> None:
        from asyncio.windows_utils import PIPE, Popen

        import win32job

        self._job = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        self.process = Popen(
            _command_line(local),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=local.cwd,
            env=local.env,
            creationflags=flags,
        )
        win32job.AssignProcessToJobObject(self._job, int(self.process._handle))

    def alive(self) -> bool:
        return self.process.poll() is None

    def terminate(self) -> None:
        import win32job

        win32job.TerminateJobObject(self._job, 1)

    def kill(self) -> None:
        self._job.Close()


def _command_line(local: Local) -> str:
    """`npx` is `npx.cmd`, and cmd.exe reads a batch file's arguments by rules of its own."""
    name, *arguments = local.argv
    path = next((value for key, value in local.env.items() if key.upper() == "PATH"), None)
    program = shutil.which(os.path.join(local.cwd, name) if os.path.dirname(name) else name, path=path)
    if program is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if not program.lower().endswith((".cmd", ".bat")):
        return subprocess.list2cmdline([program, *arguments])
    if any(character in word for word in arguments for character in '"%\r\n'):
        raise ValueError('a batch file cannot safely take ", % or a line break in an argument; pass it in env')
    return " ".join('"' + word + "\\" * (len(word) - len(word.rstrip("\\"))) + '"' for word in (program, *arguments))


def for_loop(pipe: Any) -> Any:
    return pipe


def pollable(descriptor: int) -> bool:
    """Inherited handles are not opened for overlapped I/O."""
    return False


def widen(pipe: IO[bytes] | None) -> None:
    """A pipe's size is fixed when it is made."""


def allow_more_files() -> None:
    """Windows sets no limit that matters."""


def on_stop_signal(stop: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
