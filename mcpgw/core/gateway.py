"""The running gateway: the current Plan, and all that lasts across reloads."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mcpgw.catalog.catalog import Catalog
from mcpgw.config.plan import Plan
from mcpgw.core.audit import AuditLog
from mcpgw.core.metrics import Metrics, Series
from mcpgw.core.operation import Operation
from mcpgw.core.rates import Rates
from mcpgw.core.view import View
from mcpgw.upstream.call import Requester
from mcpgw.upstream.instance import Owner
from mcpgw.upstream.loop import spawn

if TYPE_CHECKING:
    from mcpgw.catalog.finder import Finder
    from mcpgw.core.jobs.queue import Jobs


class Gateway:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.catalog = Catalog(plan, self._changed)
        self.pool = self.catalog.pool
        self.metrics = Metrics(Series)
        self.audit = AuditLog(plan.audit, self.metrics)
        self.rates = Rates()
        self.reloads: Callable[[], dict[str, Any]] = dict
        self.watchers: set[Callable[[], object]] = set()  # told soon after the Plan or the catalog changes
        self._views: dict[tuple[str | None, str | None], View] = {}
        self._finders: dict[Owner, Finder] = {}
        self._jobs: Jobs | None = None
        self._upkeep: asyncio.TimerHandle | None = None
        self._telling: asyncio.TimerHandle | None = None

    def view(self, pinned: str | None, declared: str | None = None) -> View:
        view = self._views.get((pinned, declared))
        if view is None:
            if declared is not None and self.plan.agents is None:
                return self.view(pinned)
            view = View(self.plan, self.catalog.seen_by, pinned, declared)
            if not (view.refusal and declared):  # made-up names must not fill memory
                self._views[pinned, declared] = view
        return view

    def operation(self, requester: Requester, name: str) -> Operation:
        return Operation(requester, gateway=self, name=name, view=self.view(requester.caller.pinned))

    def finder(self, view: View) -> "Finder":
        """Each agent has its own. In a shared index, scores and corrections would tell of the tools that are denied."""
        if view.owner not in self._finders:
            from mcpgw.catalog.finder import Finder

            self._finders[view.owner] = Finder()
        finder = self._finders[view.owner]
        finder.update(view.plan, view.searchable)
        return finder

    @property
    def jobs(self) -> "Jobs":
        if self._jobs is None:
            from mcpgw.core.jobs.queue import Jobs

            self._jobs = Jobs(self)
        return self._jobs

    def begin(self, agent: str | None = None) -> None:
        """Start eager servers, and keep the catalog fresh from now on."""
        if self._upkeep is None:
            self._keep_up()
            if self.plan.search.semantic:  # it takes seconds, so it should not wait for the first search
                spawn(self._prepare_search(agent))

    def apply(self, plan: Plan) -> None:
        self.plan = plan
        self.audit.apply(plan.audit)
        self.catalog.apply(plan)
        self._changed()
        if self._jobs:
            self._jobs.dispatch()
        if self._upkeep:
            self.catalog.refresh(eager=True)

    async def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
        if self._jobs:
            await self._jobs.close()
        await self.pool.close()
        for finder in self._finders.values():
            finder.close()
        self.audit.close()

    async def _prepare_search(self, agent: str | None) -> None:
        await self.catalog.settle()
        await self.finder(self.view(agent)).prepare()

    def _keep_up(self) -> None:
        self.catalog.refresh(eager=self._upkeep is None)
        self._upkeep = asyncio.get_running_loop().call_later(3600, self._keep_up)

    def _changed(self) -> None:
        self._views.clear()
        if self._telling is None:
            self._telling = asyncio.get_running_loop().call_later(0.02, self._tell)

    def _tell(self) -> None:
        self._telling = None
        for watcher in list(self.watchers):
            watcher()
