"""What the conformance suite's server scenarios call, on the Python SDK. Given `legacy`, it is an old server."""

import itertools
import os
import sys
import warnings

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from pydantic import TypeAdapter

warnings.simplefilter("ignore")  # sampling, roots and logging are deprecated, and are what is tested
LEGACY = sys.argv[1:] == ["legacy"]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "UklGRiQAAABXQVZF", "mimeType": "audio/wav"}
ROOTS = {"method": "roots/list", "params": {}}
ANSWERS = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResult,
    "roots/list": types.ListRootsResult,
}
SCHEMA = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
bus, numbers, states = InMemorySubscriptionBus(), itertools.count(), {}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri="test://embedded"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "inside"}}


def form(**fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": "Fill this in.", "requestedSchema": schema}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("Say something.")}], "maxTokens": 9},
}
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle={"type": "string", "enum": ["option1", "option2"]},
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": {"type": "string", "enum": ["option1", "option2"]}},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)

# The blocks that each tool or prompt gives, and the rounds of questions that it asks first.
TOOLS = {
    "test_simple_text": [text("plain")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [embedded()],
    "test_multiple_content_types": [text("three kinds"), IMAGE, embedded()],
}
PROMPTS = ["test_simple_prompt", "test_prompt_with_arguments", "test_prompt_with_embedded_resource"]
PROMPTS += ["test_prompt_with_image", "test_input_required_result_prompt"]
ROUNDS = {
    "test_sampling": [{"sample": SAMPLE}],
    "test_elicitation": [{"form": form()}],
    "test_streaming_elicitation": [{"form": form()}],
    "test_elicitation_sep1034_defaults": [{"form": DEFAULTS}],
    "test_elicitation_sep1330_enums": [{"form": ENUMS}],
    "test_input_required_result_elicitation": [{"user_name": form()}],
    "test_input_required_result_sampling": [{"capital_question": SAMPLE}],
    "test_input_required_result_capabilities": [{"sample": SAMPLE}],
    "test_input_required_result_list_roots": [{"client_roots": ROOTS}],
    "test_input_required_result_request_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_tampered_state": [{"confirm": form(ok={"type": "boolean"})}],
    "test_input_required_result_multiple_inputs": [{"user_name": form(), "greeting": SAMPLE, "client_roots": ROOTS}],
    "test_input_required_result_multi_round": [{"step1": form()}, {"step2": form(color={"type": "string"})}],
}
ACTIONS = ["test_error_handling", "test_tool_with_logging", "test_logging_tool", "test_tool_with_progress"]
ACTIONS += ["test_missing_capability", "test_trigger_tool_change", "test_trigger_prompt_change"]
TOOLS |= {name: [text("state-ok")] for name in [*ROUNDS, *ACTIONS]}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "fixed"},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
    "test://watched-resource": {"mimeType": "text/plain", "text": "watched"},
}


async def unanswered(context, params, rounds):
    """The result that asks the next round's questions, or None when all are answered."""
    if LEGACY:
        for question in (question for questions in rounds for question in questions.values()):
            request = TypeAdapter(types.ServerRequest).validate_python(question)
            await context.session.send_request(request, ANSWERS[question["method"]])
        return None
    if params.request_state and params.request_state not in states:
        raise MCPError(types.INVALID_PARAMS, "this state is not ours")
    at = states.get(params.request_state, 0)
    if rounds and rounds[at].keys() <= (params.input_responses or {}).keys():
        at += 1
    if at == len(rounds):
        return None
    states[state := os.urandom(8).hex()] = at
    return types.InputRequiredResult(input_requests=rounds[at], request_state=state)


async def call_tool(context, params):
    match params.name:
        case "test_tool_with_logging" | "test_logging_tool":
            for step in range(3):
                await context.session.send_log_message("info", f"step {step}")
        case "test_tool_with_progress":
            for done in (0, 50, 100):
                await context.session.report_progress(done, 100)
                await anyio.sleep(0.02)
        case "test_missing_capability" if not context.session.client_capabilities.sampling:
            raise MCPError(-32021, "this needs sampling", {"requiredCapabilities": {"sampling": {}}})
        case "test_trigger_tool_change":
            TOOLS[f"tool{next(numbers)}"] = []
            await bus.publish(ToolsListChanged())
        case "test_trigger_prompt_change":
            PROMPTS.append(f"prompt{next(numbers)}")
            await bus.publish(PromptsListChanged())
    result = types.CallToolResult(content=TOOLS[params.name], is_error=params.name == "test_error_handling")
    return await unanswered(context, params, ROUNDS.get(params.name, [])) or result


async def get_prompt(context, params):
    arguments, blocks = params.arguments or {}, [IMAGE] if "image" in params.name else []
    blocks += [embedded(arguments["resourceUri"])] if "resourceUri" in arguments else [text(f"given {arguments}")]
    rounds = [{"user_context": form(context={"type": "string"})}] if "input_required" in params.name else []
    result = types.GetPromptResult(messages=[{"role": "user", "content": block} for block in blocks])
    return await unanswered(context, params, rounds) or result


async def read_resource(context, params):
    uri = params.uri
    if uri not in RESOURCES and not uri.startswith("test://template/"):
        raise MCPError(types.INVALID_PARAMS, "no such resource", {"uri": uri})
    return types.ReadResourceResult(contents=[{"uri": uri, **RESOURCES.get(uri, {"text": f"made for {uri}"})}])


def giving(make):
    async def handle(context, params):
        return make()

    return handle


def described(names, **more):
    return [{"name": name, "description": name.replace("_", " "), **more} for name in names]


server = Server(
    "conformance",
    on_call_tool=call_tool,
    on_get_prompt=get_prompt,
    on_read_resource=read_resource,
    on_list_tools=giving(lambda: types.ListToolsResult(tools=described(TOOLS, inputSchema=SCHEMA))),
    on_list_prompts=giving(lambda: types.ListPromptsResult(prompts=described(PROMPTS))),
    on_list_resources=giving(
        lambda: types.ListResourcesResult(resources=[described([uri], uri=uri)[0] for uri in RESOURCES])
    ),
    on_list_resource_templates=giving(
        lambda: types.ListResourceTemplatesResult(
            resource_templates=described(["made"], uriTemplate="test://template/{id}/data")
        )
    ),
    on_completion=giving(lambda: types.CompleteResult(completion={"values": ["one"]})),
    on_subscriptions_listen=ListenHandler(bus),
    on_subscribe_resource=giving(types.EmptyResult),
    on_unsubscribe_resource=giving(types.EmptyResult),
    on_set_logging_level=giving(types.EmptyResult),
)


async def main():
    options = server.create_initialization_options(NotificationOptions(prompts_changed=True, tools_changed=True))
    async with stdio_server() as streams:
        if LEGACY:
            await serve_loop(server, *streams, lifespan_state=None, init_options=options)
        else:
            await server.run(*streams, options)


anyio.run(main)
