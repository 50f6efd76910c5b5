"""Heavy work is done by a short-lived copy of this Python. A thread would hold up calls, and keep the memory."""

import asyncio
import os
import sys
from contextlib import suppress

from msgspec import msgpack

import mcpgw

# It lives briefly and someone is waiting, so it seldom collects garbage, and tidies nothing when it ends.
_START = """
import gc, os, sys
gc.set_threshold(200_000)
sys.path[:] = sys.argv[2:]
__import__(sys.argv[1], fromlist=["main"]).main()
sys.stdout.flush()
os._exit(0)
"""


class Child:
    """It starts at once, so that its imports may be done by the time that it is asked."""

    def __init__(self, module: str) -> None:
        self._request = asyncio.get_running_loop().create_future()
        self._answer = asyncio.create_task(self._run(f"{__package__}.{module}"))

    async def ask(self, request: object) -> bytes:
        """What the module's `main` writes, given the request as MessagePack. Cancelling this ends the process."""
        self._request.set_result(msgpack.encode(request))
        return await self._answer

    def dismiss(self) -> None:
        self._answer.cancel()

    async def _run(self, module: str) -> bytes:
        path = [*filter(None, sys.path), os.path.dirname(mcpgw.__path__[0])]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-IS", "-c", _START, module, *path, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            answer, complaints = await process.communicate(await self._request)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
            raise ChildProcessError(last_line or f"it ended with status {process.returncode}")
        return answer
