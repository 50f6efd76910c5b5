"""Telling one client of changes: to its lists, and to the resources that it has subscribed to."""

from collections.abc import Callable, Collection
from typing import Any

from mcpgw.core.gateway import Gateway
from mcpgw.core.operation import Operation
from mcpgw.core.view import View
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.surfaces import lists, resources
from mcpgw.upstream.call import Caller, Requester

MOST = 1000  # resources that one session or stream may watch


class Watch:
    def __init__(
        self, gateway: Gateway, caller: Caller, kinds: Collection[str], send: Callable[[str, dict[str, Any]], None]
    ) -> None:
        self._gateway, self._caller, self._send = gateway, caller, send
        view = gateway.view(caller.pinned)
        # For each list, the view that the client last had it from.
        self.seen: dict[str, View] = {method: view for method, kind in lists.KINDS.items() if kind in kinds}
        self._undo: dict[str, Callable[[], None]] = {}  # by URI
        gateway.watchers.add(self._compare)

    def subscribe(self, requester: Requester, uri: object) -> Operation:
        def tell(changed: str) -> None:
            self._send("notifications/resources/updated", {"uri": changed})

        def keep(undo: Callable[[], None]) -> None:
            self.unsubscribe(uri)  # an earlier subscription to it
            if len(self._undo) >= MOST:  # judged only now, since many may be on their way at once
                undo()
                raise too_many()
            self._undo[str(uri)] = undo

        return self._gateway.operation(requester, "resources/subscribe").run(resources.subscribe, uri, tell, keep)

    def unsubscribe(self, uri: object) -> None:
        if undo := self._undo.pop(str(uri), None):
            undo()

    def close(self) -> None:
        self._gateway.watchers.discard(self._compare)
        for uri in list(self._undo):
            self.unsubscribe(uri)

    def _compare(self) -> None:
        view, version = self._gateway.view(self._caller.pinned), self._caller.version
        changed = [
            lists.KINDS[method]
            for method, seen in self.seen.items()
            if seen.memo(lists.answer, method, version) != view.memo(lists.answer, method, version)
        ]
        self.seen = dict.fromkeys(self.seen, view)
        for kind in dict.fromkeys(changed):
            self._send(f"notifications/{kind}/list_changed", {})


def too_many() -> RpcError:
    return RpcError(INVALID_PARAMS, f"LIMIT_EXCEEDED: a client may subscribe to {MOST} resources at once")
