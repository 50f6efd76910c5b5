"""The jobs of one gateway: accepting them, running them in order, and answering for anyone's."""

import asyncio
import heapq
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from mcpgw.core.jobs.job import Job
from mcpgw.core.jobs.paging import Pages
from mcpgw.core.jobs.store import RUNNER, Clerk, Record, Store, unusable
from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import GatewayError
from mcpgw.protocol.wire import Result
from mcpgw.upstream.call import Caller, Requester
from mcpgw.upstream.instance import Owner
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.core.gateway import Gateway

log = logging.getLogger("mcpgw")

POLL = 0.2  # seconds between looks at the store, for what another gateway does
RETRY = 1.0
TIDY = 600.0
FAREWELL = 1.0  # seconds that the store gets at shutdown
REMEMBER = 30.0  # seconds for which the result that is being read stays parsed

_ID = re.compile(r"job_[0-9a-f]{32}")


class Jobs:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._clerks: dict[str, Clerk] = {}  # by address: a reload may name another store
        self._live: dict[str, Job] = {}
        self._waiting: dict[Job, int] = {}  # with the size of its arguments
        self._queue: list[tuple[float, int, Job]] = []
        self._running: set[Job] = set()
        self._order = count()
        self._watching: asyncio.Task[None] | None = None
        self._tidying: list[asyncio.Task[None]] = []
        self._reading: dict[str, Pages] = {}
        self._closed = False

    async def submit(self, op: Operation, step: Callable[[Operation], Outcome], priority: float, size: int) -> str:
        settings, caller = self._gateway.plan.jobs, op.requester.caller
        room = settings.max_queued + max(settings.concurrency - len(self._running), 0)
        if len(self._waiting) >= room or sum(self._waiting.values()) > settings.max_store_mb << 20:
            limit = "jobs.max_queued" if len(self._waiting) >= room else "jobs.max_store_mb of arguments"
            raise GatewayError("LIMIT_EXCEEDED", f"the job queue is full ({limit}). Try again later.")
        record, order = Record(_new_id(), op.view.owner, RUNNER, "queued"), next(self._order)
        job = Job(record, self._clerk(), Caller(caller.pinned, meta=caller.meta), step)
        self._waiting[job] = size
        try:
            await self._add(job.clerk, record, b"")
        except BaseException:
            del self._waiting[job]
            raise
        self._live[record.id], job.saved = job, record
        heapq.heappush(self._queue, (-priority, order, job))
        spawn(self._see_through(job))
        if not self._watching:
            self._watching = spawn(self._watch())
        self.dispatch()
        return record.id

    def answer_in_pages(self, requester: Requester, owner: Owner, result: Result, pages: Pages, size: int) -> None:
        """Store a call's long result, and answer with its beginning."""

        async def store() -> None:
            record, answer = Record(_new_id(), owner, RUNNER, "completed"), result
            try:
                await self._add(self._clerk(), record, wire.encode(result))
                answer = pages.page(_status_of(record), 0, size)
            except GatewayError as error:
                log.warning("a long result was sent whole, because %s", error.message)
            finally:
                requester.done(answer)

        spawn(store())

    async def status(self, id: str, owner: Owner, wait: float, offset: int) -> Result:
        deadline = monotonic() + wait
        clerk, record = await self._find(id, owner)
        while not record.finished and (left := deadline - monotonic()) > 0:
            if job := self._live.get(id):
                with suppress(TimeoutError):
                    await asyncio.wait_for(job.gone.wait(), left)
            else:
                await asyncio.sleep(min(left, POLL))
            clerk, record = await self._find(id, owner)
        if record.status == "completed":
            pages = self._reading.get(id) or await self._read(clerk, id)
            return pages.page(_status_of(record), offset, self._gateway.plan.results.max_chars)
        status = _status_of(record)
        if not record.finished and (job := self._live.get(id)):
            status |= {
                key: value for key, value in (("progress", job.record.progress), ("warning", job.trouble)) if value
            }
        return wire.text_result(status) | ({"isError": True} if record.error else {})

    async def cancel(self, id: str, owner: Owner) -> None:
        if (job := self._live.get(id)) and job.record.owner == owner:
            job.stop("cancelled")  # at once, whatever state the store is in
            await self._put(job.clerk, job.record, job.result)
        else:
            clerk, record = await self._find(id, owner)
            if not record.finished:
                await self._put(clerk, replace(record, status="cancelled"))

    def dispatch(self) -> None:
        while self._queue and len(self._running) < self._gateway.plan.jobs.concurrency and not self._closed:
            job = heapq.heappop(self._queue)[2]
            del self._waiting[job]
            self._running.add(job)
            job.wake.set()

    async def close(self) -> None:
        """What is not stored in time is found to be interrupted by whoever asks next."""
        self._closed = True
        for task in self._tidying:
            task.cancel()
        for job in list(self._live.values()):
            job.stop("interrupted")
        with suppress(TimeoutError, GatewayError):
            async with asyncio.timeout(FAREWELL):
                for job in list(self._live.values()):
                    await job.gone.wait()
                for clerk in list(self._clerks.values()):
                    await clerk.do(lambda store: store.close())

    async def _see_through(self, job: Job) -> None:
        try:
            await job.wake.wait()
            job.change(status="running")
            # The store decides whether it starts, since another gateway may have cancelled it.
            if await self._save(job) and not job.record.finished:
                job.wake.clear()
                job.operation = self._gateway.operation(job, "job").run(job.step)
                await job.wake.wait()
            if job.saved is not job.record:
                await self._save(job)
        finally:
            if self._waiting.pop(job, None) is not None and not self._closed:
                self._queue = [entry for entry in self._queue if entry[2] is not job]
                heapq.heapify(self._queue)
            self._running.discard(job)
            del self._live[job.record.id]
            job.gone.set()
            self.dispatch()

    async def _save(self, job: Job) -> bool:
        """While the store fails, the job stays in memory and keeps its place."""
        while True:
            try:
                job.saved = job.record
                written = await self._put(job.clerk, job.record, job.result)
            except GatewayError as error:
                what = "its result is held in memory" if job.record.finished else "it has not begun"
                if not job.trouble:
                    log.warning("a job waits, because %s", error.message)
                job.trouble = f"{what}, because {error.message}"
                await asyncio.sleep(RETRY)
            else:
                job.trouble = ""
                return written

    async def _watch(self) -> None:
        """While there are jobs: publish their progress, and stop those that another gateway has cancelled."""

        def look(store: Store) -> set[str]:
            store.attend()
            return store.unfinished(RUNNER)

        while self._live and not self._closed:
            for clerk in {job.clerk for job in self._live.values()}:
                with suppress(GatewayError):
                    jobs = [job for job in self._live.values() if job.clerk is clerk]
                    unfinished = await clerk.do(look)
                    for job in jobs:
                        record = job.record
                        if not record.finished and (record is not job.saved or record.id not in unfinished):
                            job.saved = record
                            if not await self._put(clerk, record):
                                job.stop("cancelled")
            await asyncio.sleep(POLL)
        self._watching = None

    async def _tidy(self, clerk: Clerk) -> None:
        """Jobs of dead gateways that nobody asks about must expire too."""
        keep_ms = self._gateway.plan.jobs.keep_ms

        def tidy(store: Store) -> None:
            for runner in store.tidy():
                for id in store.unfinished(runner) if store.alive(runner) is False else ():
                    if record := store.get(id):
                        store.put(replace(record, status="interrupted"), b"", keep_ms)

        await asyncio.sleep(RETRY)  # after the work that opened the store
        while True:
            with suppress(GatewayError):
                await clerk.do(tidy)
            await asyncio.sleep(TIDY)

    async def _find(self, id: str, owner: Owner) -> tuple[Clerk, Record]:
        if (job := self._live.get(id)) and job.record.owner == owner:
            with suppress(GatewayError):
                if record := await job.clerk.do(lambda store: store.get(id)):
                    return job.clerk, record
            return job.clerk, Record(id, owner, RUNNER, "running" if job.operation else "queued")
        current = self._clerk()
        earlier = [clerk for clerk in self._clerks.values() if clerk.used and clerk is not current]
        for clerk in (current, *earlier) if _ID.fullmatch(id) else ():
            if record := await self._verified(clerk, id, owner):
                return clerk, record
        raise _not_found(id)

    async def _verified(self, clerk: Clerk, id: str, owner: Owner) -> Record | None:
        """An unfinished record is true only while its gateway lives."""

        def look(store: Store) -> tuple[Record | None, bool | None]:
            record = store.get(id)
            if record is None or record.owner != owner:
                return None, True
            return record, record.finished or store.alive(record.runner)

        while True:
            record, true = await clerk.do(look)
            if true or record is None:
                return record
            if true is None:
                await asyncio.sleep(POLL)
            else:
                await self._put(clerk, replace(record, status="interrupted"))

    async def _read(self, clerk: Clerk, id: str) -> Pages:
        try:
            pages = await clerk.do(lambda store: (result := store.result(id)) and Pages(result))
        except ValueError as error:
            raise unusable("of this gateway", f"this result is damaged ({error})") from None
        if not pages:
            raise _not_found(id)
        if pages.chars > (self._gateway.plan.results.max_chars or pages.chars):
            self._reading[id] = pages
            if len(self._reading) > 4:
                del self._reading[next(iter(self._reading))]
            asyncio.get_running_loop().call_later(REMEMBER, self._reading.pop, id, None)
        return pages

    async def _add(self, clerk: Clerk, record: Record, result: bytes) -> None:
        settings = self._gateway.plan.jobs

        def add(store: Store) -> None:
            if not record.finished:
                store.attend()
            store.put(record, result, settings.keep_ms, settings.max_store_mb << 20)

        await clerk.do(add)
        clerk.used = True

    def _put(self, clerk: Clerk, record: Record, result: bytes = b"") -> "asyncio.Future[bool]":
        keep_ms = self._gateway.plan.jobs.keep_ms
        return clerk.do(lambda store: store.put(record, result, keep_ms))

    def _clerk(self) -> Clerk:
        plan = self._gateway.plan
        if plan.jobs.store not in self._clerks:
            clerk = self._clerks[plan.jobs.store] = Clerk(plan.jobs.store, plan.config_path)
            self._tidying.append(spawn(self._tidy(clerk)))
        return self._clerks[plan.jobs.store]


def _new_id() -> str:
    return f"job_{os.urandom(16).hex()}"


def _status_of(record: Record) -> dict[str, Any]:
    status = {"jobId": record.id, "status": record.status, "progress": record.progress, "error": record.error}
    if record.status == "interrupted":
        status["note"] = "Its gateway stopped. The call may have run, and will not be run again."
    return {key: value for key, value in status.items() if value}


def _not_found(id: str) -> GatewayError:
    why = (
        f"there is no job {id[:100]!r}. It may have expired, or belong to another agent. Make the call again if needed."
    )
    return GatewayError("JOB_NOT_FOUND", why)
