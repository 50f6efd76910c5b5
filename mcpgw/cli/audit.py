"""`mcpgw audit`. It streams, so a log of any size takes the same memory."""

import argparse
import os
import re
import stat
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import BinaryIO

from msgspec import DecodeError
from msgspec.json import Decoder

from mcpgw.cli import UsageError
from mcpgw.cli.common import json_option, print_json, print_table, printable, source_of
from mcpgw.config.discovery import NoConfig
from mcpgw.config.policy import matches
from mcpgw.config.schema import Audit
from mcpgw.core.audit import Entry, path_of, rolled_files
from mcpgw.core.metrics import Series

LONGEST_LINE = 1 << 20
MOST_GROUPS = 10_000  # a caller can make up names without end

_FILTERS = ("agent", "server", "tool", "operation", "outcome")
_NO_CALLS = ("gateway_describe", "gateway_invoke_async")  # they name a tool, but a job's call has a line of its own
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_ENTRY = Decoder(Entry)


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="the log to read (default: the config's)")
    for field in _FILTERS:
        parser.add_argument(f"--{field}", metavar="GLOB", help=f"only lines whose {field} matches")
    parser.add_argument("--decision", choices=("allow", "deny"))
    parser.add_argument("--since", type=_moment, metavar="TIME", help="such as 15m, 2h, 7d or 2027-01-31T09:00")
    parser.add_argument("--until", type=_moment, metavar="TIME")
    parser.add_argument("-n", "--last", type=_count, metavar="N", help="only the last N (with --follow, default 10)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-f", "--follow", action="store_true", help="go on printing lines as they are written")
    mode.add_argument("--stats", action="store_true", help="calls, errors and latency by agent and tool")
    json_option(parser)


def run(args: argparse.Namespace) -> int:
    reader, wanted = _Reader(_path(args)), _filters(args)

    def entries() -> Iterator[Entry]:
        found = reader.new_entries(whole=not args.follow)
        for test in wanted:
            found = filter(test, found)
        return found

    if not (args.follow or reader.paths()):
        if args.file:
            raise UsageError(f"{args.file}: no such file")
        print(printable(f"Nothing has been logged to {reader.path}."), file=sys.stderr)
    last = 10 if args.follow and args.last is None else args.last
    first: Iterable[Entry] = entries() if last is None else deque(entries(), last)
    if args.stats:
        _print_stats(first, args.json)
    else:
        _print_entries(first, args.json)
    while args.follow:
        time.sleep(0.25)
        _print_entries(entries(), args.json)
    return 1 if reader.damaged else 0


class _Reader:
    """A log and its rolled files. Each is read on from where it was left, since a gateway may still append to it."""

    def __init__(self, path: str) -> None:
        self.path, self.damaged = path, 0
        self._done: dict[tuple[int, bytes], tuple[int, int]] = {}  # bytes and lines read, by inode and first line

    def paths(self) -> list[str]:
        rolled = rolled_files(self.path) if os.path.isdir(os.path.dirname(self.path)) else []
        return [*rolled, self.path] if os.path.exists(self.path) else rolled

    def new_entries(self, whole: bool) -> Iterator[Entry]:
        """`whole` also reads a last line that has no end yet."""
        seen: list[str] = []
        while (paths := self.paths()) != seen:  # again, if it rolled over meanwhile
            seen = paths
            for path in paths:
                with suppress(FileNotFoundError):
                    if not stat.S_ISREG(os.stat(path).st_mode):
                        raise UsageError(f"{path}: not a file; name the file that holds the log")
                    with open(path, "rb") as file:
                        yield from self._read(path, file, whole)

    def _read(self, path: str, file: BinaryIO, whole: bool) -> Iterator[Entry]:
        start = file.readline(LONGEST_LINE)
        if start.startswith((b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b")):
            raise UsageError(f"{path}: not UTF-8 text; unpack it, or save it as UTF-8")
        key = (os.fstat(file.fileno()).st_ino, start[:200])
        offset, number = self._done.get(key, (3 * start.startswith(b"\xef\xbb\xbf"), 0))
        file.seek(offset)
        for line in iter(partial(file.readline, LONGEST_LINE), b""):
            if not (whole or line.endswith(b"\n") or len(line) == LONGEST_LINE):
                break
            offset, number = offset + len(line), number + 1
            try:
                yield _ENTRY.decode(line)
            except (DecodeError, UnicodeDecodeError, RecursionError) as error:
                if not line.isspace():
                    self._complain(f"{path}:{number}: skipped, since it is no audit entry of version 1: {error}")
        self._done[key] = offset, number

    def _complain(self, message: str) -> None:
        self.damaged += 1
        if self.damaged <= 6:
            print(f"mcpgw: {printable(message) if self.damaged < 6 else 'more lines were skipped'}", file=sys.stderr)


def _path(args: argparse.Namespace) -> str:
    if named := args.file or os.environ.get("GATEWAY_AUDIT_LOG"):
        return os.path.abspath(os.path.expanduser(named))
    try:
        return path_of(source_of(args).load().audit)
    except NoConfig:
        return path_of(Audit())


def _filters(args: argparse.Namespace) -> list[Callable[[Entry], bool]]:
    def fits(field: str, glob: str, entry: Entry) -> bool:
        if field == "agent" and entry.pinned and "/" in (agent := entry.agent or ""):  # pinned/declared
            return any(matches(name, glob) for name in (agent, *agent.split("/")))
        return matches(_id(entry) if field == "tool" and "::" in glob else getattr(entry, field) or "", glob)

    globs = {field: getattr(args, field) for field in (*_FILTERS, "decision")}
    tests: list[Callable[[Entry], bool]] = [partial(fits, *item) for item in globs.items() if item[1] is not None]
    tests += [lambda entry: entry.time >= args.since] if args.since else []
    tests += [lambda entry: entry.time < args.until] if args.until else []
    return tests


def _moment(text: str) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError("write an age such as 15m, 2h or 7d, or a time: 2027-01-31T09:00") from None


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", text):
        raise argparse.ArgumentTypeError("write a whole number")
    return int(text)


def _id(entry: Entry) -> str:
    return "::".join(filter(None, (entry.server, entry.tool)))


def _print_entries(entries: Iterable[Entry], as_json: bool) -> None:
    for entry in entries:
        if as_json:
            print_json(entry)
            continue
        when = entry.time.astimezone().isoformat(timespec="seconds")
        target = _id(entry) + (f"({', '.join(entry.arguments)})" if entry.arguments else "")
        rule = entry.rule if entry.decision == "deny" else None
        words = [when, entry.agent or "-", entry.operation, target, entry.outcome, f"{entry.duration_ms:.1f} ms", rule]
        print(printable("  ".join(" ".join(word.split()) for word in words if word)))
    sys.stdout.flush()


def _print_stats(entries: Iterable[Entry], as_json: bool) -> None:
    groups: dict[tuple[str | None, str], Series] = {}
    denied: Counter[tuple[str | None, str]] = Counter()
    for entry in entries:
        called = entry.tool and entry.server and (entry.operation not in _NO_CALLS or entry.decision == "deny")
        key = (entry.agent, f"{entry.server}::{entry.tool}" if called else entry.operation)
        if key not in groups:
            key = key if len(groups) < MOST_GROUPS else (None, "(all others)")
            groups.setdefault(key, Series())
        groups[key].add(entry.outcome, entry.duration_ms)
        if entry.decision == "deny":
            denied[key] += 1
    order = sorted(groups, key=lambda key: (key[0] or "", -groups[key].count, key[1]))
    rows = [{"agent": key[0], "tool": key[1], **groups[key].summary(), "denied": denied[key]} for key in order]
    if as_json:
        print_json(rows)
    else:
        columns = ["agent", "tool", "count", "errors", "denied", "p50_ms", "p95_ms", "p99_ms"]
        cells = [["-" if row[name] is None else str(row[name]) for name in columns] for row in rows]
        print_table([name.upper().replace("_", " ") for name in columns], cells)
