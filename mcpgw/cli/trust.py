"""`mcpgw trust`."""

import argparse
import os

from mcpgw.cli import UsageError
from mcpgw.cli.common import printable, source_of
from mcpgw.config.discovery import LEGACY_CONFIG, LEGACY_RULES
from mcpgw.config.trust import approve, revoke


def arguments(parser: argparse.ArgumentParser) -> None:
    default = f"{LEGACY_CONFIG} and {LEGACY_RULES}, here and in ./config"
    parser.add_argument("files", nargs="*", metavar="FILE", help=f"what to approve, as it is now (default: {default})")
    parser.add_argument("--revoke", action="store_true", help="take the approval back")


def run(args: argparse.Namespace) -> int:
    host = source_of(args).host()
    named = [host.path(name) for name in (*args.files, args.config, args.rules) if name] or [host.cwd]
    paths = [path for name in named for path in (_usual_files(name) if os.path.isdir(name) else [name])]
    for path in paths:
        if args.revoke:
            print(printable(f"{'No longer' if revoke(path) else 'Was not'} trusted: {path}"))
        else:
            approve(path, host.files)
            print(printable(f"Trusted until it changes: {path}"))
    return 0


def _usual_files(folder: str) -> list[str]:
    places = (os.path.join(folder, below, name) for below in ("", "config") for name in (LEGACY_CONFIG, LEGACY_RULES))
    if paths := list(filter(os.path.lexists, places)):
        return paths
    raise UsageError(f"there is no {LEGACY_CONFIG} or {LEGACY_RULES} in {folder}; no other file needs approval")
