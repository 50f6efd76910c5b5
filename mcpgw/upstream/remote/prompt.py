"""Asking the person at a stdio client to log in."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from mcpgw.protocol import eras, wire
from mcpgw.protocol.errors import GatewayError, RpcError
from mcpgw.upstream.call import Audience, Call
from mcpgw.upstream.loop import spawn
from mcpgw.upstream.remote.tokens import LoginError

if TYPE_CHECKING:
    from mcpgw.upstream.remote.oauth import Show

TOGETHER = 2.0  # seconds. A call that comes later shows the page again, since the person may have closed it.


class Prompt:
    """One login under way, for all calls that need it. It outlives them: a client may give up before a person does."""

    def __init__(self, server: str, log_in: Callable[["Show"], Awaitable[None]], client: Audience | None) -> None:
        self._question = {"mode": "url", "message": f"Log in to {server}."}
        self._page: tuple[str, str] | None = None
        self._shown_at = -inf
        self._elicited: list[dict[str, str]] = []
        self._refusals: asyncio.Queue[str] = asyncio.Queue()
        self.task = spawn(self._run(log_in, client))

    async def wait(self, call: Call, has_token: Callable[[], bool]) -> str | None:
        """Wait for this login, or for a token from elsewhere. Gives why there is none."""
        caller, arrived, showing = call.requester.caller, monotonic(), None
        asks = eras.can_answer(caller.capabilities, "elicitation/create", self._question)
        try:
            while not (self.task.done() or has_token()):
                if self._page and self._shown_at < arrived - TOGETHER:
                    self._shown_at, (url, local) = monotonic(), self._page
                    showing = spawn(self._elicit(call, url) if asks else self._browse(local))
                await asyncio.wait([self.task], timeout=0.1)
            await asyncio.wait([self.task], timeout=2)  # it is finishing, unless the new token came from elsewhere
            why = None if self.task.cancel() or self.task.cancelled() or has_token() else self.task.result()
            if showing and asks and caller.version == eras.MODERN and not why:
                await showing  # the question ended its request, so the call may run only if the client comes back
            return why
        finally:
            if showing and showing.cancel() and asks:  # the question is withdrawn, so another call must put it
                self._shown_at = -inf

    async def _run(self, log_in: Callable[["Show"], Awaitable[None]], client: Audience | None) -> str | None:
        async def show(url: str, local: str) -> None:
            self._page = url, local
            raise LoginError(await self._refusals.get())

        try:
            await log_in(show)
        except LoginError as error:
            return str(error)
        if client:
            for handle in self._elicited:
                client.notify("notifications/elicitation/complete", handle)
        return None

    async def _elicit(self, call: Call, url: str) -> None:
        question = self._question | {"url": url}
        if call.requester.caller.version != eras.MODERN:
            self._elicited.append(handle := {"elicitationId": os.urandom(8).hex()})
            question |= handle
        try:
            answer = await call.requester.ask("elicitation/create", question)
            if wire.plain(answer.get("action")) != "accept":
                self._refusals.put_nowait("the user declined")
        except (RpcError, GatewayError) as error:
            self._refusals.put_nowait(f"the client could not show it ({error})")

    async def _browse(self, url: str) -> None:
        if not await open_browser(url):
            self._refusals.put_nowait("there is no browser here")


async def open_browser(url: str) -> bool:
    """In a process of its own, where no browser can read our input or write to our output."""
    script = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"
    environment = {name: value for name, value in os.environ.items() if name != "TERM"}  # no text browsers
    nothing = subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-I", "-c", script, url],
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        env=environment,
        start_new_session=True,
    )
    while process.poll() is None:
        await asyncio.sleep(0.05)
    return process.returncode == 0
