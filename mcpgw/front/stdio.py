"""Serving one client on standard input and output."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from mcpgw.config.plan import Plan
from mcpgw.config.source import Source
from mcpgw.front.service import running
from mcpgw.front.session import GONE, Session
from mcpgw.protocol.errors import INTERNAL_ERROR, RpcError
from mcpgw.protocol.framing import Lines
from mcpgw.upstream.pipes import Reader, Writer, system

GRACE = 5.0  # seconds for calls in flight to finish, and again for the client to read their answers
BACKLOG = 16 << 20  # unread bytes at which we stop reading from the client and from servers


async def serve(source: Source, plan: Plan, agent: str | None) -> None:
    def on_full(full: bool) -> None:
        reader.hold(full)
        service.gateway.pool.hold(full)

    def follow_limit() -> None:
        lines.limit = service.gateway.plan.limits.message_mb << 20

    writer = Writer(BACKLOG, on_full)
    apart = not os.path.sameopenfile(0, 1)  # on one socket, as socat gives, uvloop's writer would swallow the input
    pump = await _open_output(writer, apart)
    async with running(source, plan) as service:
        session = Session(service, writer, agent, sole=True)
        lines = Lines(session.peer.receive, session.peer.oversize, plan.limits.message_mb << 20)
        reader = Reader(lines.feed)
        service.gateway.watchers.add(follow_limit)
        await _open_input(reader, apart)
        for ended in (reader.ended, writer.ended):
            ended.add_done_callback(lambda _: service.stopping.set())
        asyncio.get_running_loop().call_later(0.5, service.gateway.begin)  # if the client says nothing
        await service.stopping.wait()

        if reader.ended.done():
            lines.flush()
            session.peer.hang_up(GONE)
        session.end_streams()
        deadline = monotonic() + GRACE
        while session.peer.owed and not writer.ended.done() and monotonic() < deadline:
            await asyncio.sleep(0.005)
        reader.transport.close()
    for request in list(session.peer.owed.values()):
        request.fail(RpcError(INTERNAL_ERROR, "the gateway is shutting down"))
    writer.close()
    await asyncio.wait([writer.ended], timeout=GRACE)
    if pump:
        pump.join(GRACE)


async def _open_input(reader: Reader, apart: bool) -> None:
    loop = asyncio.get_running_loop()
    if apart and system.pollable(0):
        await loop.connect_read_pipe(lambda: reader, system.for_loop(open(0, "rb", 0, closefd=False)))  # noqa: SIM115
    else:
        ours, theirs = socket.socketpair()
        _pump(lambda: os.read(0, 1 << 16), theirs.send, theirs)
        await loop.connect_accepted_socket(lambda: reader, ours)


async def _open_output(writer: Writer, apart: bool) -> threading.Thread | None:
    """From here on, whatever else is printed goes to stderr, and cannot spoil the protocol."""
    loop, output = asyncio.get_running_loop(), os.dup(1)
    os.dup2(2, 1)
    if apart and system.pollable(output):
        pipe = system.for_loop(open(output, "wb", 0))  # noqa: SIM115
        system.widen(pipe)
        await loop.connect_write_pipe(lambda: writer, pipe)
        return None
    ours, theirs = socket.socketpair()
    await loop.connect_accepted_socket(lambda: writer, ours)
    return _pump(lambda: theirs.recv(1 << 16), lambda data: os.write(output, data), theirs)


def _pump(read: Callable[[], bytes], write: Callable[[Any], int], end: socket.socket) -> threading.Thread:
    """The loop cannot wait on a file, a terminal or a Windows handle, so a thread joins it to a socket."""

    def copy() -> None:
        with end, suppress(OSError):
            while data := read():
                while data := data[write(data) :]:
                    pass

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
