"""A local server: a child process that speaks on its standard streams."""

import asyncio
import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from mcpgw.config.plan import Local
from mcpgw.protocol.framing import Lines
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.pipes import Reader, Writer, system

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

log = logging.getLogger("mcpgw")

GRACE = 1.0  # seconds to exit after the end of input, and again after SIGTERM
_KEPT, _SHOWN = 32_768, 1500  # more stderr is kept than shown, so that the cut falls after secrets are masked


class Stdio(Writer):
    def __init__(self, local: Local, connection: "Connection") -> None:
        self._limit = connection.plan.limits.message_mb << 20
        super().__init__(self._limit, connection.on_full)
        self._local, self._connection = local, connection
        self._stderr = bytearray()
        self._stderr_lines = Lines(self._log, lambda ends: None, _KEPT)
        self._exited = asyncio.get_running_loop().create_future()
        self._life: asyncio.Task[None] | None = None
        self._stop = asyncio.get_running_loop().create_future()
        self._output: Reader | None = None

    async def open(self) -> None:
        try:
            tree = system.Tree(self._local)
        except (OSError, ValueError) as error:
            raise self._connection.unavailable(f"cannot be started: {self._explain(error)}") from None
        opened = asyncio.Event()
        self._life = spawn(self._supervise(tree, opened))
        await opened.wait()

    def hold(self, held: bool) -> None:
        if self._output:
            self._output.hold(held)

    async def stop(self) -> None:
        if not self._stop.done():
            self._stop.set_result(None)
        if self._life:
            await asyncio.wait([self._life])

    async def _supervise(self, tree: system.Tree, opened: asyncio.Event) -> None:
        """The process's whole life. However this ends, nothing of the tree is left."""
        loop, process, peer = asyncio.get_running_loop(), tree.process, self._connection.peer
        lines = Lines(peer.receive, peer.oversize, self._limit)
        output, errors = Reader(lines.feed), Reader(self._on_stderr)
        pipes: list[asyncio.BaseTransport] = []
        try:
            threading.Thread(target=self._await_exit, args=(tree, loop), daemon=True).start()
            pipes.append((await loop.connect_read_pipe(lambda: output, system.for_loop(process.stdout)))[0])
            pipes.append((await loop.connect_read_pipe(lambda: errors, system.for_loop(process.stderr)))[0])
            pipes.append((await loop.connect_write_pipe(lambda: self, system.for_loop(process.stdin)))[0])
            self._output = output
            opened.set()
            await asyncio.wait([self._stop, self._exited, self.ended, output.ended], return_when="FIRST_COMPLETED")
            if not self._stop.done():
                self._connection.on_ending()
                output.hold(False)
                await asyncio.wait([self._exited, output.ended, errors.ended], timeout=0.5)  # for its last words
                lines.flush()
                code = process.returncode
                ending = f"exited with code {code}" if (code or 0) >= 0 else f"was killed by signal {-code}"
                self._connection.lost("closed its end of the pipe" if code is None else ending)
            self.close()
            if not await _gone(tree):
                tree.terminate()
                await _gone(tree)
        finally:
            tree.kill()
            for pipe in pipes[:2]:
                pipe.close()
            if len(pipes) == 3 and not self.ended.done():
                self.transport.abort()
            self._connection.lost("was stopped")
            opened.set()

    def last_words(self) -> str:
        text = self._connection.plan.mask(self._stderr.decode(errors="replace")).strip()
        return f"Its stderr ends with:\n{text[-_SHOWN:]}" if text else ""

    def _await_exit(self, tree: system.Tree, loop: asyncio.AbstractEventLoop) -> None:
        tree.process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._exited.set_result, None)

    def _on_stderr(self, data: bytes) -> None:
        self._stderr += data
        del self._stderr[:-_KEPT]
        if log.isEnabledFor(logging.DEBUG):
            self._stderr_lines.feed(data)

    def _log(self, line: bytes) -> None:
        log.debug("%s: %s", self._connection.server.name, self._connection.plan.mask(line.decode(errors="replace")))

    def _explain(self, error: OSError | ValueError) -> str:
        if not isinstance(error, OSError):
            return str(error)
        if error.filename == self._local.cwd:
            return f"its cwd, {error.filename}: {error.strerror}"
        if isinstance(error, FileNotFoundError):
            return "the program was not found. Install it, or give its full path in `command`"
        return str(error.strerror)


async def _gone(tree: system.Tree) -> bool:
    with anyio.move_on_after(GRACE):
        while tree.alive():
            await anyio.sleep(0.005)
        return True
    return False
