"""`mcpgw serve`."""

import argparse
import logging
import os
import re
import sys

from mcpgw.cli import UsageError
from mcpgw.cli.common import agent_option, config_argument, require_agent, source_of, surface_option
from mcpgw.cli.logs import log_to_stderr
from mcpgw.config.plan import Plan
from mcpgw.config.source import Source
from mcpgw.upstream import loop


def arguments(parser: argparse.ArgumentParser) -> None:
    config_argument(parser)
    agent_option(parser)
    surface_option(parser)
    parser.add_argument("--debug", action="store_true", help="log more, and offer get_gateway_status")
    parser.add_argument(
        "--http", metavar="[HOST:]PORT", help="serve over HTTP; on loopback, unless HOST says otherwise"
    )
    parser.add_argument("--no-auth", action="store_true", help="with --http on loopback: ask for no token")


def run(args: argparse.Namespace) -> int:
    address, source = _address(args), source_of(args)
    plan = source.load()
    require_agent(plan, args.agent)
    log_to_stderr(plan, logging.INFO)
    for warning in plan.warnings:
        logging.getLogger("mcpgw").warning("%s", warning)
    if address:
        _serve_http(args, source, plan, *address)
    elif not (sys.__stdin__ and sys.__stdout__):
        raise UsageError("standard input or output is closed, so there is no client to serve. --http needs neither")
    else:
        from mcpgw.front.stdio import serve

        loop.run(serve(source, plan, args.agent))
    return 0


def _address(args: argparse.Namespace) -> tuple[str, int] | None:
    if args.http is None:
        transport = os.environ.get("GATEWAY_TRANSPORT", "").strip().lower() or "stdio"
        if transport not in ("stdio", "http"):
            raise UsageError(f"GATEWAY_TRANSPORT must be stdio or http, not {transport!r}")
        if transport == "stdio" and args.no_auth:
            raise UsageError("--no-auth needs --http")
        return ("127.0.0.1", 3000) if transport == "http" else None
    found = re.fullmatch(r"(?:\[([^][]+)\]:|([^][:]*):)?([0-9]{1,5})", args.http)
    if not found or int(found[3]) > 65535:
        raise UsageError(f"--http takes [HOST:]PORT, such as 3000, 0.0.0.0:3000 or [::1]:3000, not {args.http!r}")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _serve_http(args: argparse.Namespace, source: Source, plan: Plan, host: str, port: int) -> None:
    from mcpgw.front.http.access import Access, is_loopback
    from mcpgw.front.http.server import serve

    if args.no_auth and not is_loopback(host):
        raise UsageError(f"--no-auth is only for loopback: anyone who can reach {host} could use your servers")
    if plan.http.tokens and (args.no_auth or args.agent):
        option = "--no-auth" if args.no_auth else "--agent"
        raise UsageError(f"{option} cannot be used with http.tokens, where each token pins its own agent")
    loop.run(serve(source, plan, host, port, Access(plan.http, host, args.agent, args.no_auth)))
