"""The job store that replicas share: Redis or Valkey.

    mcpgw:format               the version of this layout
    mcpgw:job:ID               a hash of record and result; it gets an expiry when the job finishes
    mcpgw:runners              the gateways with unfinished jobs, whose ids are in mcpgw:unfinished:RUNNER
    mcpgw:kept, mcpgw:bytes    "ID:SIZE" of each finished job by expiry, and the sum of those sizes
    mcpgw:missed:RUNNER        a countdown that begins when that gateway is first found absent

A gateway shows that it lives by staying subscribed to a channel of its own. Unlike a heartbeat, that holds while it
is paused or busy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from msgspec import DecodeError

from mcpgw.core.jobs.store import FORMAT, PATIENCE, RECORD, RUNNER, Record, check_format, full, unusable
from mcpgw.protocol import wire

GRACE_MS = 3000  # for a gateway to subscribe again, after Redis restarts or a connection breaks

_NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""
_PUT = """
local id, runner, record, result, keep, limit = unpack(ARGV)
local job, unfinished = 'mcpgw:job:' .. id, 'mcpgw:unfinished:' .. runner
local size = #record + #result
if redis.call('PTTL', job) >= 0 then return 'finished' end
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', 'mcpgw:kept', 0, now)) do
    redis.call('ZREM', 'mcpgw:kept', entry)
    redis.call('DECRBY', 'mcpgw:bytes', string.match(entry, '%d+$'))
end
if limit ~= '' and (redis.call('GET', 'mcpgw:bytes') or 0) + size > tonumber(limit) then return 'full' end
redis.call('HSET', job, 'record', record, 'result', result)
if keep == '' then
    redis.call('SADD', unfinished, id)
    redis.call('SADD', 'mcpgw:runners', runner)
else
    redis.call('PEXPIRE', job, keep)
    redis.call('ZADD', 'mcpgw:kept', now + keep, id .. ':' .. size)
    redis.call('INCRBY', 'mcpgw:bytes', size)
    redis.call('SREM', unfinished, id)
    if redis.call('EXISTS', unfinished) == 0 then redis.call('SREM', 'mcpgw:runners', runner) end
end
return 'written'
"""
_MISSED_FOR = """
local missed = 'mcpgw:missed:' .. ARGV[1]
redis.call('SET', missed, now, 'NX', 'EX', 86400)
return now - redis.call('GET', missed)
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if not (parts.hostname or parts.scheme == "unix"):
                raise ValueError  # the library would try localhost
            self._where = f"at {parts.path}" if parts.scheme == "unix" else f"at {parts.hostname}:{parts.port or 6379}"
            self._redis: Any = redis.Redis.from_url(url, socket_timeout=PATIENCE, socket_connect_timeout=PATIENCE)
        except (ValueError, TypeError):  # their words may quote the password
            why = "jobs.store must look like redis://user:password@host:6379/0, with the password percent-encoded"
            raise unusable("in Redis", why) from None
        self._presence = self._redis.pubsub()
        self._checked = False

    def put(self, record: Record, result: bytes, keep_ms: int, limit: int | None = None) -> bool:
        given = (record.id, record.runner, wire.encode(record), result, keep_ms if record.finished else "", limit or "")
        with self._client() as client:
            outcome: bytes = client.eval(_NOW + _PUT, 0, *given)
        if outcome == b"full":
            raise full()
        return outcome == b"written"

    def get(self, id: str) -> Record | None:
        with self._client() as client:
            data = client.hget(f"mcpgw:job:{id}", "record")
            return None if data is None else RECORD.decode(data)

    def result(self, id: str) -> bytes | None:
        with self._client() as client:
            result: bytes | None = client.hget(f"mcpgw:job:{id}", "result")
        return result

    def attend(self) -> None:
        with self._client() as client:
            if not self._subscribed(RUNNER):
                self._presence.reset()
                self._presence.subscribe(f"mcpgw:runner:{RUNNER}")
                self._presence.get_message(timeout=PATIENCE)
            client.delete(f"mcpgw:missed:{RUNNER}")

    def alive(self, runner: str) -> bool | None:
        with self._client() as client:
            if runner == RUNNER or self._subscribed(runner):
                return True
            return None if client.eval(_NOW + _MISSED_FOR, 0, runner) < GRACE_MS else False

    def unfinished(self, runner: str) -> set[str]:
        return self._members(f"mcpgw:unfinished:{runner}")

    def tidy(self) -> set[str]:
        return self._members("mcpgw:runners")  # Redis deletes what has expired

    def close(self) -> None:
        self._presence.reset()
        self._redis.close()

    def _members(self, key: str) -> set[str]:
        with self._client() as client:
            return {member.decode() for member in client.smembers(key)}

    def _subscribed(self, runner: str) -> bool:
        return bool(self._redis.pubsub_numsub(f"mcpgw:runner:{runner}")[0][1])

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            if not self._checked:
                if (found := self._redis.get("mcpgw:format")) is None:
                    self._redis.set("mcpgw:format", FORMAT, nx=True)
                check_format(int(found or FORMAT), self._where)
                self._checked = True
            yield self._redis
        except redis.OutOfMemoryError:
            raise full(f"Redis {self._where} has reached its maxmemory") from None
        except (redis.RedisError, DecodeError, ValueError, TypeError) as error:  # TypeError: an unknown ?option
            self._checked = False
            raise unusable(self._where, str(error).rstrip(".")) from None
