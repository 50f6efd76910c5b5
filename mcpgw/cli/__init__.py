"""The command line. Each command is a module with `arguments(parser)` and `run(args)`, imported only to be run."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module

from mcpgw import __version__

COMMANDS = {
    "serve": "serve MCP on stdio or HTTP (the default command)",
    "init": "write a starter config, or convert other tools' files",
    "check": "validate a config, and optionally start its servers",
    "trust": "approve a config that lies in the working folder",
    "search": "find tools",
    "describe": "show one tool's definition",
    "call": "call one tool",
    "explain": "show what an agent may use, and by which rule",
    "render-agents-md": "write the prompt snippet for AGENTS.md",
    "client-config": "print the entry that registers mcpgw in a client",
    "audit": "filter, follow or sum up the audit log",
    "login": "log in to a remote server",
    "logout": "forget a remote server's login",
    "schema": "print the config's JSON Schema",
}
_TAKES_VALUE = ("-c", "--config", "--rules", "--agent", "--surface", "--http")


class UsageError(Exception):
    """The user's mistake: it is printed without a traceback, and the exit code is 2."""


def main() -> None:
    gc.set_threshold(200_000)  # a start makes many objects and no garbage; `loop.run` ends this
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it is closed
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    from mcpgw.config.problems import ConfigError
    from mcpgw.protocol.errors import GatewayError

    try:
        code = _run(*_split(sys.argv[1:]))
        sys.stdout.flush()
    except (UsageError, ConfigError) as error:
        code = _complain(str(error), 2)
    except GatewayError as error:
        code = _complain(f"{error.code}: {error.message}", 1)
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    except OSError as error:
        code = _complain(str(error), 1)
    gc.freeze()  # or Python would search it all once more
    sys.exit(code)


def _split(argv: list[str]) -> tuple[str | None, list[str]]:
    """The command, if one is named, and the other words. Options may come before it."""
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "--init":
        at += 2 if argv[at] in _TAKES_VALUE else 1
    word = argv[at].removeprefix("--") if at < len(argv) else None
    return (word, argv[:at] + argv[at + 1 :]) if word in COMMANDS else (None, argv)


def _run(named: str | None, argv: list[str]) -> int:
    name = named or "serve"
    parser = argparse.ArgumentParser(
        prog=f"mcpgw {named}" if named else "mcpgw",
        description=COMMANDS[name] if named else "One MCP server that stands in for all of yours.",
        epilog=None if named else "commands:\n" + "\n".join(f"  {c:18}{text}" for c, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"mcpgw {__version__}")
    parser.add_argument("-c", "--config", metavar="CONFIG", help="the config file (default: the first one found)")
    parser.add_argument("--rules", metavar="FILE", help="a separate file of agents' rules")
    command = import_module(f"mcpgw.cli.{name.replace('-', '_')}")
    command.arguments(parser)
    code: int = command.run(parser.parse_intermixed_args(argv))
    return code


def _complain(message: str, code: int) -> int:
    from mcpgw.cli.common import printable

    print(f"mcpgw: {printable(message)}", file=sys.stderr)
    return code
