"""uvicorn's HTTP/1.1 connection, with the limits that it lacks: on a head's size, on slowness and on pipelining.

This leans on uvicorn's insides, so pyproject.toml allows only the release that it was read against.
"""

import asyncio
import logging
from math import inf
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

HEAD = 64 << 10  # bytes
PATIENCE = 10.0  # seconds for a head, and for a pause in a body
SLOWEST = 1024  # bytes a second, which a body must keep up
UNREAD = 60.0  # seconds for which a client may read nothing of what waits for it
KEEP_ALIVE = 75.0  # seconds; longer than a balancer's usual 60, so that it is the one to close


class Connection(HttpToolsProtocol):
    _read_by = _idle_until = inf
    _pipelined = False
    _overhead = 0  # bytes since the last that were of use
    _unwritten, _written_at = 0, 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.logger = logging.getLogger("mcpgw")  # the log takes no library's lines, but must show our failures
        super().connection_made(transport)
        self._read_by = monotonic() + PATIENCE

    def data_received(self, data: bytes) -> None:
        if self._pipelined:
            return
        if self._read_by == inf:
            self._read_by = monotonic() + PATIENCE
        self._overhead += len(data)
        try:
            try:
                self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                self._decline_upgrade(data[upgrade.args[0] :])
        except (HttpParserError, HttpParserUpgrade):
            if not self._pipelined:
                self._refuse(400)
        else:
            if self._overhead > HEAD:
                self._refuse(431)

    def _should_upgrade(self) -> bool:
        return True  # so that uvicorn leaves such a request alone

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and curl offer HTTP/2 this way. The parser then skips the body, so it is given the request anew."""
        fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        self.parser, self._read_by = HttpRequestParser(self), monotonic() + PATIENCE
        self.parser.feed_data(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (self.scope["method"].encode(), self.url, fields, rest))

    def on_message_begin(self) -> None:
        """uvicorn would queue requests without limit. Closing after this answer tells a client to send them again."""
        if self._answering:
            self._pipelined, self.cycle.keep_alive = True, False
            raise HttpParserError("pipelined")
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if not self.parser.should_upgrade():
            self.headers = []  # for trailers, which must not pass for headers
            if self.scope["method"] == "POST" and not self.expect_100_continue:
                self.cycle.transport = cast(asyncio.Transport, _Joined(self.transport))

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        if not self.cycle.response_complete:  # the rest of a refused body earns no time
            self._read_by = min(self._read_by + len(body) / SLOWEST, monotonic() + PATIENCE)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._overhead, self._read_by = 0, inf
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """As uvicorn's, but `tick` stands in for a timer on each request."""
        self._idle_until = monotonic() + KEEP_ALIVE
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def tick(self, now: float) -> None:
        unwritten = self.transport.get_write_buffer_size()
        if not unwritten or unwritten != self._unwritten:
            self._unwritten, self._written_at = unwritten, now
        if now > self._written_at + UNREAD:
            self.transport.abort()
        elif self._answering:
            pass
        elif now > self._read_by:
            self._refuse(408)
        elif now > self._idle_until and self._read_by == inf:
            self.transport.close()

    @property
    def _answering(self) -> bool:
        return bool(self.cycle and not (self.cycle.more_body or self.cycle.response_complete))

    def _refuse(self, status: int) -> None:
        answered = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if not (answered or self.transport.is_closing()):
            self.transport.write(STATUS_LINE[status] + b"content-length: 0\r\nconnection: close\r\n\r\n")
        self.transport.close()


class _Joined:
    """Holds a response's head for the body that follows at once, which saves a packet and a waking of the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._writelines, self.close, self.is_closing = transport.writelines, transport.close, transport.is_closing
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._writelines((self._head, data))
            self._head = b""
