"""`mcpgw logout`."""

import argparse
import logging
from contextlib import suppress

from mcpgw.cli.common import printable, source_of
from mcpgw.cli.login import remote_named
from mcpgw.cli.logs import log_to_stderr
from mcpgw.upstream import loop
from mcpgw.upstream.remote.tokens import LoginError, TokenFile


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("server", metavar="SERVER", help="a remote server's name in the config")


def run(args: argparse.Namespace) -> int:
    plan = source_of(args).load()
    remote = remote_named(plan, args.server)
    log_to_stderr(plan, logging.ERROR)
    file = TokenFile(args.server, remote)
    had_login, revoked = file.holds_any_tokens(), False
    try:
        if file.access():
            from mcpgw.upstream.remote.oauth import OAuth

            with suppress(LoginError):
                revoked = loop.run(OAuth(remote, file).log_out())
    finally:
        file.remove()
    caveat = "" if revoked else " The tokens are deleted here, but their issuer has not revoked them."
    print(printable(f"Logged out of {args.server}.{caveat}" if had_login else f"There was no login to {args.server}."))
    return 0
