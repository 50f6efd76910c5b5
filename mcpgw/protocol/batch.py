"""Arrays of requests, which revision 2025-03-26 allows."""

from typing import TYPE_CHECKING

from msgspec import Raw

from mcpgw.protocol.wire import Id, Outgoing

if TYPE_CHECKING:
    from mcpgw.protocol.peer import Channel, Peer


class Batch:
    """A `Channel` that gathers the replies into one array."""

    def __init__(self, channel: "Channel") -> None:
        self._channel = channel
        self._replies: list[Outgoing] = []
        self._owed = 0

    def run(self, peer: "Peer", items: list[Raw], parent: Id | None) -> bool:
        answered = sum(peer.receive(bytes(item), self, parent) for item in items)
        if answered:
            self._settle(answered)
        return bool(answered)

    def send(self, message: Outgoing | list[Outgoing]) -> None:
        if isinstance(message, Outgoing) and message.method is None:
            self._replies.append(message)
            self._settle(-1)
        else:
            self._channel.send(message)

    def skip(self) -> None:
        self._settle(-1)

    def _settle(self, change: int) -> None:
        self._owed += change  # negative until `run` has counted the requests
        if self._owed == 0:
            self._channel.send(self._replies) if self._replies else self._channel.skip()
