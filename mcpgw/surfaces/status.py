"""`get_gateway_status`, for debugging. It shows only what the caller may see."""

from typing import Any

from mcpgw import __version__
from mcpgw.config.plan import ServerPlan
from mcpgw.core.operation import Operation, Outcome
from mcpgw.protocol import wire
from mcpgw.protocol.errors import INVALID_PARAMS, RpcError
from mcpgw.surfaces.browse import metadata
from mcpgw.surfaces.own import READS, Given, OwnTool


def status(op: Operation, given: Given) -> Outcome:
    gateway, view, plan = op.gateway, op.view, op.view.plan
    if not plan.debug:
        raise RpcError(INVALID_PARAMS, "unknown tool: get_gateway_status. It is offered only with --debug.")
    reloads = gateway.reloads()
    if view.agent and reloads.get("last_error"):  # it may quote others' rules
        reloads["last_error"] = "the last reload failed; the gateway's log says why"
    metrics = [
        {"agent": agent, "operation": operation, **series.summary()}
        for (agent, operation), series in gateway.metrics.items()
        if agent == view.agent
    ]
    return wire.text_result(
        {
            "version": __version__,
            "reload_status": reloads | {"mcp_config": reloads, "gateway_rules": reloads},  # as in agent-mcp-gateway
            "available_servers": list(view.servers),
            "servers": {name: _server(op, server) for name, server in view.servers.items()},
            "policy_state": {
                "total_agents": len(plan.agents or ()),
                "agent_ids": view.owner,  # another's name would be all that an unpinned caller needs to act as it
                "defaults": {"deny_on_missing_agent": plan.deny_on_missing_agent},
            },
            "metrics": metrics,
            "config_paths": {"mcp_config": plan.config_path, "gateway_rules": plan.rules_path},
        }
    )


def _server(op: Operation, server: ServerPlan) -> dict[str, Any]:
    instances = op.gateway.pool.instances_of(server.name)
    instance = next((instance for instance in instances if instance.owner in (op.view.owner, (), None)), None)
    return {
        **metadata(server),
        "state": instance.state if instance else "stopped",
        "tools": len(op.view.tools(server.name)),
        "last_error": instance.error.message if instance and instance.error else None,
    }


TOOL = OwnTool("get_gateway_status", "Show the gateway's servers, reloads and metrics.", {}, Given, status, READS)
