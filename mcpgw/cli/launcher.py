"""The command with which a client starts this gateway, from any folder and with any PATH."""

import argparse
import os
import shlex

from msgspec.structs import replace

from mcpgw.cli import UsageError
from mcpgw.cli.common import source_of
from mcpgw.config.plan import Plan
from mcpgw.config.program import program


def command_option(parser: argparse.ArgumentParser) -> None:
    text = "how the client starts the gateway, such as 'mcpgw -c tools.yaml' (default: by absolute paths)"
    parser.add_argument("--command", metavar="WORDS", help=text)


def start_command(args: argparse.Namespace, plan: Plan) -> list[str]:
    if args.command is None:
        words = [*program(), "-c", plan.config_path, *(["--rules", plan.rules_path] if plan.rules_path else [])]
        # A config that was found can have another default surface than one that is named.
        named = replace(source_of(args), config=plan.config_path, rules=plan.rules_path, surfaces=()).load()
        surfaces = () if named.surfaces == plan.surfaces else plan.surfaces
    else:
        words, surfaces = _split(args.command), args.surface or ()
    words += [word for surface in surfaces for word in ("--surface", surface)]
    return [*words, f"--agent={args.agent}"] if args.agent else words


def _split(command: str) -> list[str]:
    try:
        if words := shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command):
            return words
    except ValueError as error:
        raise UsageError(f"--command: {error}") from None
    raise UsageError("--command is empty")
