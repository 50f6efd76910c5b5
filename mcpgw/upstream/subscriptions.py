"""Hearing of changes from one server instance, in either era and across its restarts."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import Failure, GatewayError

if TYPE_CHECKING:
    from mcpgw.upstream.connection import Connection

Listener = Callable[[str], None]  # takes the URI that changed


class Subscriptions:
    def __init__(self) -> None:
        self.listeners: dict[str, set[Listener]] = {}
        self._connection: Connection | None = None
        self._stream = 0  # the id of our `subscriptions/listen` request
        self._pause = self._ended_at = 0.0
        self._acknowledged = asyncio.Event()
        self._due = False

    def attach(self, connection: "Connection") -> None:
        self._connection, self._stream = connection, 0
        if connection.modern:
            self._listen()
        else:
            for uri in self.listeners:
                connection.peer.request("resources/subscribe", {"uri": uri}, None)

    async def add(self, connection: "Connection", uri: str, listener: Listener) -> None:
        first = uri not in self.listeners
        self.listeners.setdefault(uri, set()).add(listener)
        try:
            if not connection.modern:  # each time: an earlier subscriber may yet be refused
                await connection.ask("resources/subscribe", {"uri": uri})
                return
            if first:
                self._listen_soon()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._acknowledged.wait(), 5)
        except BaseException:
            self.remove(uri, listener)
            raise

    def remove(self, uri: str, listener: Listener) -> None:
        self.listeners.get(uri, set()).discard(listener)
        if self.listeners.get(uri) == set():
            del self.listeners[uri]
            if self._connection and self._connection.modern:
                self._listen_soon()
            elif self._connection:
                self._connection.peer.request("resources/unsubscribe", {"uri": uri}, None)

    def on_notice(self, method: str, params: dict[str, Any]) -> None:
        if method == "notifications/subscriptions/acknowledged":
            self._acknowledged.set()
        elif method == "notifications/resources/updated":
            changed = str(wire.plain(params.get("uri")))
            for uri, listeners in list(self.listeners.items()):
                if changed == uri or changed.startswith(uri.rstrip("/") + "/"):
                    for listener in list(listeners):
                        listener(changed)

    def on_result(self, result: wire.Result) -> None:
        """The server has ended the stream. One that keeps doing so at once is asked less and less often."""
        lasted, self._ended_at = monotonic() - self._ended_at - self._pause, monotonic()
        self._pause = 1 if lasted > 10 else min(self._pause * 2 or 1, 300)
        asyncio.get_running_loop().call_later(self._pause, self._reopen, self._connection, self._stream)

    def on_error(self, failure: Failure) -> None:
        self._acknowledged.set()
        if isinstance(failure, GatewayError):  # cut off, not refused
            self.on_result({})

    def _reopen(self, connection: "Connection | None", stream: int) -> None:
        if connection and connection is self._connection and stream == self._stream and not connection.peer.closed:
            self._listen()
            connection.instance.on_gap(connection)

    def _listen_soon(self) -> None:
        """Each request repeats all the URIs, so the changes of one turn share one."""
        self._acknowledged.clear()
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._listen)

    def _listen(self) -> None:
        assert self._connection
        self._due = False
        peer, old = self._connection.peer, self._stream
        offered = self._connection.capabilities
        wanted: dict[str, Any] = {
            flag: True
            for kind, flag in eras.LIST_CHANGES.items()
            if isinstance(offered.get(kind), dict) and offered[kind].get("listChanged")
        }
        if self.listeners:
            wanted["resourceSubscriptions"] = list(self.listeners)
        if wanted and not peer.closed:
            self._acknowledged.clear()
            self._stream = peer.next_id
            peer.standing = {self._stream}
            peer.request("subscriptions/listen", self._connection.stamped({"notifications": wanted}), self)
        peer.cancel(old)
