"""Heavy work is done by a short-lived copy of this Python. A thread would hold up calls, and keep the memory."""

import asyncio
import os
import sys
from contextlib import suppress

from msgspec import msgpack

import mcpgw

_START = "import sys; sys.path[:] = sys.argv[2:]; __import__(sys.argv[1], fromlist=['main']).main()"


async def run(module: str, request: object) -> bytes:
    """What the module's `main` writes, given the request as MessagePack. Cancelling this ends the process."""
    path = [*filter(None, sys.path), os.path.dirname(mcpgw.__path__[0])]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-IS", "-c", _START, f"{__package__}.{module}", *path, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        answer, complaints = await process.communicate(msgpack.encode(request))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise ChildProcessError(last_line or f"it ended with status {process.returncode}")
    return answer
