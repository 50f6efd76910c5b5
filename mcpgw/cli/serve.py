"""`mcpgw serve`."""

import argparse
import logging

from mcpgw.cli.common import agent_option, config_argument, require_agent, source_of, surface_option
from mcpgw.cli.logs import log_to_stderr
from mcpgw.upstream import loop


def arguments(parser: argparse.ArgumentParser) -> None:
    config_argument(parser)
    agent_option(parser)
    surface_option(parser)
    parser.add_argument("--debug", action="store_true", help="log more, and offer get_gateway_status")


def run(args: argparse.Namespace) -> int:
    source = source_of(args)
    plan = source.load()
    require_agent(plan, args.agent)
    log_to_stderr(plan, logging.INFO)
    for warning in plan.warnings:
        logging.getLogger("mcpgw").warning("%s", warning)
    from mcpgw.front.stdio import serve

    loop.run(serve(source, plan, args.agent))
    return 0
