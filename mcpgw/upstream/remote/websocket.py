"""A WebSocket with the subprotocol `mcp`: one message in each frame."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from mcpgw.config.plan import Remote
from mcpgw.protocol import wire
from mcpgw.protocol.wire import Outgoing
from mcpgw.upstream.call import Refused
from mcpgw.upstream.remote.link import GRACE, Link

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection


class WebSocket(Link):
    def __init__(self, remote: Remote, connection: "Connection") -> None:
        super().__init__(remote, connection)
        self._socket: aiohttp.ClientWebSocketResponse[bool] | None = None
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._backlog = 0
        self._login: str | None = None

    async def open(self) -> None:
        await super().open()
        try:
            self._socket = await self.attempt(
                lambda session, url, headers: session.ws_connect(
                    url, headers=headers, protocols=["mcp"], max_msg_size=self.limit, decode_text=False
                ),
                self.url,
                {},
            )
        except Exception as error:
            raise self.failure(error) from None
        self._login = self._login_now()
        self.begin(self._read(self._socket))
        self.begin(self._write(self._socket))

    async def stop(self) -> None:
        if self._socket and not self._socket.closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE):
                    await self._outbox.join()
                    await self._socket.close()
        await super().stop()

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        connection = self.connection
        id = message.id if isinstance(message, Outgoing) and message.method else None
        if isinstance(id, int) and self._login != self._login_now():
            # The token went only with the handshake, so this socket would go on as the old account.
            connection.instance.renew(connection)
            connection.peer.fail(id, Refused("AUTH_REQUIRED", connection.account("has a new login"), "account"))
        else:
            self._outbox.put_nowait(frame := wire.encode(message))
            self._count(len(frame))

    def _login_now(self) -> str | None:
        return self.credentials.login_id() if self.credentials else None

    def _count(self, change: int) -> None:
        self._backlog += change
        self.connection.on_full(self._backlog > self.limit)

    async def _write(self, socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
        with suppress(aiohttp.ClientError, OSError):  # the reader reports the end
            while True:
                frame = await self._outbox.get()
                await socket.send_frame(frame, WSMsgType.TEXT)
                self._count(-len(frame))
                self._outbox.task_done()

    async def _read(self, socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
        while (message := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await self.flowing.wait()
            self.connection.peer.receive(message.data)
        if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
            self.connection.lost("sent a message larger than limits.message_mb, which closed the WebSocket")
        else:
            self.connection.lost(f"closed the WebSocket (code {socket.close_code})")
