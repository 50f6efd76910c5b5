"""Calls that run in the background, and results that are read later or in pages."""

from typing import Annotated

from msgspec import Meta

from mcpgw.core import arguments
from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.surfaces.own import ARGS, BOOLEAN, INTEGER, STRING, Given, OwnTool
from mcpgw.surfaces.search import Invoke

JOB_TIMEOUT = 3600.0


class Submit(Invoke):
    priority: Annotated[float, Meta(ge=-1e18, le=1e18)] | None = None


class Status(Given):
    jobId: str
    waitMs: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    cancel: bool | None = None
    offset: Annotated[int, Meta(ge=0)] | None = None


async def submit(op: Operation, given: Submit) -> Outcome:
    declared = op.declared

    def aim(op: Operation) -> None:
        op.identify(declared)
        op.aim(*op.view.split(given.id), given.args, given.timeoutMs, JOB_TIMEOUT)

    def run(op: Operation) -> Outcome:
        """By now there may be other rules. The rate limit has had its due."""
        aim(op)
        op.gateway.audit.check()
        op.charged = True
        return op.forward()

    aim(op)
    route = op.authorize()
    op.charge()
    if route.tool is None and route.instance.connection:  # a server that runs can say at once that it has no such tool
        route = await op.reach(route)
    if route.tool and route.instance.connection:  # else the cached schema may be out of date
        arguments.check_required(op.arguments or {}, route.tool)
    id = await op.gateway.jobs.submit(op, run, given.priority or 0, len(given.args))
    return wire.text_result({"jobId": id, "status": "queued"})


async def status(op: Operation, given: Status) -> Outcome:
    jobs, owner = op.gateway.jobs, op.view.owner
    if given.cancel:
        await jobs.cancel(given.jobId, owner)
    return await jobs.status(given.jobId, owner, (given.waitMs or 0) / 1000, given.offset or 0)


SUBMIT = OwnTool(
    "gateway_invoke_async",
    "Start a slow call as a job. Higher priority runs first.",
    {"id": STRING, "args": ARGS, "priority": INTEGER, "timeoutMs": INTEGER},
    Submit,
    submit,
)
STATUS = OwnTool(
    "gateway_invoke_status",
    "Get a job's status and result, or cancel it.",
    {"jobId": STRING, "waitMs": INTEGER, "cancel": BOOLEAN, "offset": INTEGER},
    Status,
    status,
)
