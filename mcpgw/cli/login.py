"""`mcpgw login`."""

import argparse
import asyncio
import os
import sys
import threading
from contextlib import suppress

from mcpgw.cli import UsageError
from mcpgw.cli.common import printable, source_of
from mcpgw.cli.oneshot import run_gateway
from mcpgw.config.plan import Plan, Remote, Unusable
from mcpgw.core.gateway import Gateway
from mcpgw.protocol.errors import GatewayError
from mcpgw.upstream.remote.prompt import open_browser
from mcpgw.upstream.remote.tokens import LoginError, TokenFile


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("server", metavar="SERVER", help="a remote server's name in the config")
    parser.add_argument("--no-browser", action="store_true", help="print the address, and read back where it led")


def run(args: argparse.Namespace) -> int:
    plan = source_of(args).load()
    name, remote = args.server, remote_named(plan, args.server)
    if not remote.logs_in:
        why = "has its own credentials in the config" if remote.oauth else "has `oauth: false`"
        raise UsageError(f"server {name!r} {why}, so a login would not be used")
    from mcpgw.upstream.remote.oauth import OAuth

    async def show(url: str, local: str) -> str | None:
        _say(f"To log in to {name}, open this address:\n\n{url}\n")
        if not args.no_browser and await open_browser(local):
            return None
        _say("If the browser is on another machine, it ends on a page that does not load. Paste that page's address:")
        if pasted := await _read_line():
            return pasted
        raise LoginError("no address was pasted")

    async def log_in(gateway: Gateway) -> int:
        try:
            await OAuth(remote, TokenFile(name, remote)).log_in(show)
        except LoginError as error:
            raise GatewayError("AUTH_REQUIRED", plan.mask(f"the login to {name!r} failed: {error}")) from None
        print(printable(f"Logged in to {name}."), flush=True)
        await gateway.pool.any_instance(name).start()  # proves the token, and lists what this account can see
        return 0

    return run_gateway(plan, log_in)


def remote_named(plan: Plan, name: str) -> Remote:
    endpoint = plan.servers[name].endpoint if name in plan.servers else None
    if isinstance(endpoint, Remote):
        return endpoint
    if isinstance(endpoint, Unusable):
        raise UsageError(f"server {name!r} is unavailable: {endpoint.reason}")
    remotes = ", ".join(server.name for server in plan.servers.values() if isinstance(server.endpoint, Remote))
    raise UsageError(f"there is no remote server named {name!r}. The remote servers are: {remotes or 'none'}")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


async def _read_line() -> str:
    """The first line that is not blank. A forwarded port may end the login first, so the reader is left behind."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        data = b""
        with suppress(OSError):
            while b"\n" not in data.lstrip() and (more := os.read(0, 1 << 16)):
                data += more
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lines.put_nowait, data.strip().partition(b"\n")[0])

    threading.Thread(target=read, daemon=True).start()
    return (await lines.get()).decode(errors="replace").strip(" \r\"'<>")
