"""The job store of one machine: a database in the state folder.

A gateway with jobs holds a file lock, which the system releases when it dies and at no other time.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import time

from filelock import FileLock, Timeout
from msgspec import DecodeError

from mcpgw.config.folders import state_dir
from mcpgw.core.jobs.store import FORMAT, PATIENCE, RECORD, RUNNER, Record, check_format, full, unusable
from mcpgw.protocol import wire

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    config BLOB NOT NULL,
    runner TEXT NOT NULL,
    expires REAL,  -- NULL until the job has finished
    record BLOB NOT NULL,
    result BLOB NOT NULL
);
CREATE INDEX by_expiry ON jobs (expires, runner, config, id);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PUT = """
INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
SET expires = excluded.expires, record = excluded.record, result = excluded.result WHERE expires IS NULL
"""
_EXPIRE = "DELETE FROM jobs WHERE expires <= ?"
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


class SqliteStore:
    def __init__(self, config_path: str) -> None:
        self._config = os.fsencode(config_path)
        self._folder = "the state folder"
        self._db: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None
        self._presence: FileLock | None = None

    def put(self, record: Record, result: bytes, keep_ms: int, limit: int | None = None) -> bool:
        with self._database() as db:
            if limit is not None:
                db.execute(_EXPIRE, [time()])
                if db.execute(_SIZE).fetchone()[0] + len(result) > limit:
                    raise full()
            expires = time() + keep_ms / 1000 if record.finished else None
            row = (record.id, self._config, record.runner, expires, wire.encode(record), result)
            return db.execute(_PUT, row).rowcount == 1

    def get(self, id: str) -> Record | None:
        with self._database() as db:
            data = self._read(db, "record", id)
            return None if data is None else RECORD.decode(data)

    def result(self, id: str) -> bytes | None:
        with self._database() as db:
            return self._read(db, "result", id)

    def attend(self) -> None:
        with self._database():
            if not (self._presence and os.path.exists(self._presence.lock_file)):
                with self._lock("store").acquire(timeout=PATIENCE):  # or `tidy` might delete it before it is held
                    self._presence = self._lock(RUNNER).acquire(timeout=PATIENCE).lock

    def alive(self, runner: str) -> bool:
        # Checks take turns, or one that holds a dead gateway's lock for a moment would pass for that gateway.
        with self._database(), self._lock("store").acquire(timeout=PATIENCE):
            return self._held(runner)

    def unfinished(self, runner: str) -> set[str]:
        with self._database() as db:
            return {id for (id,) in db.execute("SELECT id FROM jobs WHERE expires IS NULL AND runner = ?", [runner])}

    def tidy(self) -> set[str]:
        with self._database() as db:
            db.execute(_EXPIRE, [time()])
            with self._lock("store").acquire(timeout=PATIENCE):
                for name in os.listdir(self._folder):
                    if name.endswith(".lock") and name != "store.lock":
                        self._held(name.removesuffix(".lock"))
            query = "SELECT DISTINCT runner FROM jobs WHERE expires IS NULL AND config = ?"
            return {runner for (runner,) in db.execute(query, [self._config])}

    def close(self) -> None:
        self._disconnect()
        if self._presence:
            self._presence.release()
            with suppress(OSError):
                os.unlink(self._presence.lock_file)

    def _read(self, db: sqlite3.Connection, column: str, id: str) -> bytes | None:
        query = f"SELECT {column} FROM jobs WHERE id = ? AND config = ? AND (expires IS NULL OR expires > ?)"
        row = db.execute(query, [id, self._config, time()]).fetchone()
        return bytes(row[0]) if row else None

    def _lock(self, name: str) -> FileLock:
        return FileLock(os.path.join(self._folder, f"{name}.lock"), mode=0o600)

    def _held(self, runner: str) -> bool:
        """A lock that nobody holds is deleted."""
        lock = self._lock(runner)
        if runner == RUNNER:
            return True
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        lock.release()
        with suppress(FileNotFoundError):
            os.unlink(lock.lock_file)
        return False

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            yield self._connected()
        except (sqlite3.Error, OSError, DecodeError) as error:
            self._disconnect()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_FULL:
                raise full(f"there is no room on the disk of {self._folder}") from None
            why = str(error)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, DecodeError):
                why = f"it is damaged ({error}). Move that folder away, and a new store is made"
            elif code == sqlite3.SQLITE_IOERR:
                why = f"{error}. The disk may be full"
            raise unusable(f"in {self._folder}", why) from None

    def _connected(self) -> sqlite3.Connection:
        """To the file that the path names now: what is written to a deleted one would be lost."""
        with suppress(FileNotFoundError):
            if self._db and self._file and os.path.samestat(self._file, os.stat(self._path)):
                return self._db
        self._disconnect()
        self._folder = state_dir("jobs")
        with self._lock("store").acquire(timeout=PATIENCE):
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            db = self._db = sqlite3.connect(self._path, timeout=PATIENCE, isolation_level=None)
            (version,) = db.execute("PRAGMA user_version").fetchone()
            check_format(version, f"in {self._folder}")
            if not version:
                db.executescript(_SCHEMA)
            db.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304")
            self._file = os.stat(self._path)
        return db

    def _disconnect(self) -> None:
        db, self._db, self._file = self._db, None, None
        if db:
            db.close()

    @property
    def _path(self) -> str:
        return os.path.join(self._folder, "jobs.db")
