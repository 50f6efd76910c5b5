"""The audit log: one JSON line for each operation. Several gateways may append to one file."""

import logging
import os
import re
import stat
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from mcpgw.config.folders import state_dir
from mcpgw.config.schema import Audit
from mcpgw.core.metrics import Metrics
from mcpgw.protocol.errors import GatewayError
from mcpgw.protocol.wire import encode_lines
from mcpgw.upstream.loop import turn

log = logging.getLogger("mcpgw")

_BACKLOG = 16 << 20  # bytes of lines that are kept while the file cannot be written


class Entry(Struct, tag_field="v", tag=1, gc=False):
    time: Annotated[datetime, Meta(tz=True)]
    agent: str | None
    pinned: bool
    operation: str
    server: str | None
    tool: str | None  # or a prompt's name, or a URI
    decision: Literal["allow", "deny"]
    rule: str | None
    outcome: str  # ok, tool_error, input_required, cancelled, error, or one of the gateway's codes
    duration_ms: Annotated[float, Meta(ge=0, le=1e15)]
    arguments: tuple[str, ...]  # names, never values


def public_uri(uri: str) -> str:
    """Without its login, query and fragment, where secrets travel."""
    return re.sub(r"^([^/]*//)[^/]*@", r"\1", re.split("[?#]", uri, maxsplit=1)[0])


def path_of(settings: Audit) -> str:
    return settings.path or os.path.join(state_dir(), "audit.jsonl")


def rolled_files(path: str) -> list[str]:
    """Oldest first."""
    folder, name = os.path.split(path)
    rolled = re.compile(re.escape(name) + r"\.\d{8}T\d{12}Z")
    return sorted(os.path.join(folder, entry) for entry in os.listdir(folder) if rolled.fullmatch(entry))


class AuditLog:
    def __init__(self, settings: Audit, metrics: Metrics) -> None:
        self.failure: OSError | None = None
        self._settings, self._metrics = settings, metrics
        self._entries: list[Entry] = []
        self._unwritten = bytearray()
        self._dropped = 0  # lines for which the backlog had no room
        self._file: int | None = None
        self._room = 0.0  # bytes that may be written before the file is looked at again
        self._look_at = 0.0
        if settings.path:
            self._write(b"")

    def apply(self, settings: Audit) -> None:
        if settings != self._settings:
            self._flush()
            self._close_file()
            self._settings, self.failure = settings, None
            self._write(b"")

    def record(self, entry: Entry, agent: str | None) -> None:
        """The line is written before the answer is, at the end of this turn of the loop."""
        self._metrics[agent, entry.operation].add(entry.outcome, entry.duration_ms)
        if not self._entries:
            turn.at_end(self._flush, first=True)
        self._entries.append(entry)

    def check(self) -> None:
        """Whoever chose a path relies on the log, so no call goes out while it cannot be written."""
        if self._settings.path:
            self._write(b"")
            if self.failure:
                why = f"calls are refused while the audit log cannot be written: {self.failure}"
                raise GatewayError("DENIED_BY_POLICY", why, rule="audit.path")

    def close(self) -> None:
        self._flush()
        if self._unwritten:
            self._write(b"")
        if lost := self._dropped + self._unwritten.count(b"\n"):
            log.error("%d lines of the audit log were lost, since it could not be written", lost)
        self._close_file()

    def _flush(self) -> None:
        entries, self._entries = self._entries, []
        if entries and self._settings.enabled:
            lines = encode_lines(entries)
            self._write(lines if len(lines) < 1024 * len(entries) else encode_lines(map(_clipped, entries)))

    def _write(self, lines: bytes) -> None:
        if not self._settings.enabled:
            return
        data = self._unwritten
        data += lines
        try:
            file = self._file
            if file is None or self._room < 0 or monotonic() > self._look_at:
                file = self._open()
            self._room -= len(data)
            del data[: os.write(file, data)]  # even if it is empty, to see whether it can be written
            while data:
                del data[: os.write(file, data)]
            self.failure = None
        except OSError as error:
            if not self.failure:
                log.error("the audit log cannot be written: %s", error)
            self.failure = error
            self._look_at = 0
            if len(data) > _BACKLOG:
                self._dropped += data.count(b"\n", end := data.rfind(b"\n", 0, _BACKLOG) + 1)
                del data[end:]

    def _open(self) -> int:
        """The file that the path names now. Another gateway may have rolled it over, or a person moved it."""
        path, limit = path_of(self._settings), self._settings.max_mb * 2**20
        try:
            named = os.stat(path)
        except FileNotFoundError:
            named = None
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        if named and named.st_size >= limit and stat.S_ISREG(named.st_mode):
            self._close_file()
            self._roll_over(path, limit)
            named = None
        if self._file is None or not named or not os.path.samestat(named, os.fstat(self._file)):
            self._close_file()
            self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
            if named and named.st_size and _is_torn(path):
                os.write(self._file, b"\n")
        self._room, self._look_at = limit / 20, monotonic() + 1
        return self._file

    def _roll_over(self, path: str, limit: float) -> None:
        from filelock import FileLock

        try:
            with FileLock(path + ".lock", timeout=1, mode=0o600):
                if os.path.getsize(path) >= limit:  # else another gateway was first
                    os.rename(path, f"{path}.{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z")
                    keep = self._settings.keep_files
                    for old in rolled_files(path)[:-keep] if keep else ():
                        os.unlink(old)
        except OSError as error:  # a long file is better than a lost line
            log.debug("the audit log was not rolled over: %s", error)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


def _is_torn(path: str) -> bool:
    """Whether a full disk or a crash cut the last line short."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return False


def _clipped(entry: Entry) -> Entry:
    """Callers choose these names, and must not fill the disk with them."""
    names = {field: value[:500] for field in ("agent", "server", "tool") if (value := getattr(entry, field))}
    return replace(entry, arguments=tuple(name[:100] for name in entry.arguments[:200]), **names)
