"""The config format. These Structs are its only definition: `schemas/` is generated from them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Surface = Literal["search", "browse", "direct"]
Globs = tuple[str, ...]
Count = Annotated[int, Meta(ge=1, le=10**12)]
Weight = Annotated[float, Meta(ge=0, le=1000)]


def doc(text: str) -> Meta:
    return Meta(description=text)


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class OAuth(Section, frozen=True):
    """How to log in to a remote server. Most servers need none of this."""

    client_id: Annotated[str | None, doc("A client that is already registered with the issuer.")] = None
    client_secret: Annotated[str | None, doc("That client's secret.")] = None
    issuer: Annotated[str | None, doc("The authorization server that the client is registered with.")] = None
    client_metadata_url: Annotated[str | None, doc("The address of a client metadata document.")] = None
    redirect_uri: Annotated[str | None, doc("A fixed loopback address for the browser to return to.")] = None
    scopes: Annotated[tuple[str, ...], doc("Scopes to ask for.")] = ()
    grant: Annotated[
        Literal["authorization_code", "client_credentials"], doc("`client_credentials` logs in without a person.")
    ] = "authorization_code"


class Server(Section, frozen=True):
    """One MCP server: a `command` to run, or a `url` to reach."""

    description: Annotated[str, doc("What the server is for. Agents read this, and search matches it.")] = ""
    command: Annotated[str | tuple[str, ...], doc("The program, or the program and its arguments.")] = ()
    args: Annotated[tuple[str, ...], doc("Arguments that follow `command`.")] = ()
    env: Annotated[dict[str, str], doc("Variables added to the server's base environment.")] = {}
    env_file: Annotated[str | None, doc("A .env file of more variables, relative to this file.")] = None
    inherit_env: Annotated[bool | Globs, doc("Pass on the gateway's whole environment, or the names listed.")] = False
    cwd: Annotated[str | None, doc("Where the server runs, relative to this file.")] = None
    url: Annotated[str | None, doc("The address of a remote server: http(s) or ws(s).")] = None
    transport: Annotated[str | None, doc("`stdio`, `http`, `sse` or `websocket`. Follows from the URL.")] = None
    headers: Annotated[dict[str, str], doc("HTTP headers sent with every request.")] = {}
    oauth: Annotated[bool | OAuth, doc("OAuth settings, or false never to log in.")] = True
    enabled: Annotated[bool, doc("False leaves the server out.")] = True
    include_tools: Annotated[Globs | None, doc("Offer only the tools that match.")] = None
    exclude_tools: Annotated[Globs, doc("Never offer the tools that match.")] = ()
    start: Annotated[Literal["lazy", "eager"] | None, doc("Start on first use (the default), or at once.")] = None
    idle_timeout_ms: Annotated[Count | None, doc("Stop a used server after this long without a call.")] = None
    timeout_ms: Annotated[Count | None, doc("The deadline of a call that sets none.")] = None
    startup_timeout_ms: Annotated[Count, doc("How long the server may take to start and list.")] = 60_000
    prefix: Annotated[bool, doc("False lists the server's names and URIs as they are.")] = True
    scope: Annotated[Literal["agent", "shared"], doc("One instance for each agent, or one for all.")] = "agent"


class Deny(Section, frozen=True):
    """What an agent may never use. A deny wins over any allow."""

    servers: Annotated[Globs, doc("Server names or globs.")] = ()
    tools: Annotated[dict[str, Globs], doc("Tool names or globs, by server name or glob.")] = {}
    resources: Annotated[dict[str, Globs], doc("Resource URIs or globs, by server name or glob.")] = {}
    prompts: Annotated[dict[str, Globs], doc("Prompt names or globs, by server name or glob.")] = {}


class Allow(Deny, frozen=True):
    """What an agent may use."""

    args: Annotated[
        dict[str, dict[str, Globs]], doc("By `server::tool` glob, then by argument: the values or globs allowed.")
    ] = {}


class Agent(Section, frozen=True):
    """The rules of one agent."""

    description: Annotated[str, doc("What the agent is for.")] = ""
    allow: Annotated[Allow, doc("What the agent may use.")] = field(default_factory=Allow)
    deny: Annotated[Deny, doc("What the agent may never use.")] = field(default_factory=Deny)
    read_only: Annotated[bool, doc("Keep only tools that their server marks `readOnlyHint`.")] = False
    rate_limit: Annotated[Count | None, doc("Calls per minute.")] = None


class Defaults(Section, frozen=True):
    """What happens to a caller that names no agent."""

    deny_on_missing_agent: Annotated[bool, doc("Refuse it, instead of using the default agent.")] = False


class Weights(Section, frozen=True):
    """How much a match counts in each part of a tool."""

    name: Annotated[Weight, doc("The tool's name.")] = 3
    title: Annotated[Weight, doc("The tool's title.")] = 2
    description: Annotated[Weight, doc("The tool's description.")] = 1
    server: Annotated[Weight, doc("The server's name and description.")] = 1
    parameters: Annotated[Weight, doc("Parameter names, descriptions and enums.")] = 0.5


class Semantic(Section, frozen=True):
    """A sentence-embedding model, fused with the lexical score."""

    model: Annotated[str, doc("A Hugging Face model with ONNX weights, or a local folder.")] = "Xenova/all-MiniLM-L6-v2"


class Search(Section, frozen=True):
    """How `gateway_search` ranks tools."""

    weights: Annotated[Weights, doc("How much a match counts in each field.")] = field(default_factory=Weights)
    fuzzy: Annotated[float, Meta(ge=0, le=1), doc("Typos forgiven, as a share of a word's length.")] = 0.2
    prefix: Annotated[bool, doc("Match words by their beginning.")] = True
    synonyms: Annotated[dict[str, tuple[str, ...]], doc("For a word in a query, other words to look for.")] = {}
    semantic: Annotated[bool | Semantic, doc("Also rank by meaning. Needs the `semantic` extra.")] = False


class Jobs(Section, frozen=True):
    """Background calls, and stored results."""

    concurrency: Annotated[Count, doc("Jobs that one gateway runs at once.")] = 3
    max_queued: Annotated[Count, doc("Jobs that may wait. More are refused.")] = 1000
    max_store_mb: Annotated[Count, doc("The size at which the store refuses new jobs.")] = 1024
    keep_ms: Annotated[Count, doc("How long a result is kept.")] = 86_400_000
    store: Annotated[str, doc("`sqlite`, or a redis:// address that replicas share.")] = "sqlite"


class Results(Section, frozen=True):
    """What happens to long results."""

    max_chars: Annotated[Count | None, doc("Store a longer text result, and answer with its beginning.")] = None


class Audit(Section, frozen=True):
    """The audit log: one JSON line for every operation."""

    enabled: Annotated[bool, doc("False writes no log.")] = True
    path: Annotated[str | None, doc("The log file. If it cannot be written, calls are refused.")] = None
    max_mb: Annotated[float, Meta(gt=0, le=10**12), doc("The size at which the file rolls over.")] = 100
    keep_files: Annotated[Count | None, doc("Delete the oldest rolled files beyond this number.")] = None


class Http(Section, frozen=True):
    """Serving over HTTP."""

    tokens: Annotated[dict[str, str], doc("A bearer token for each agent. It pins that agent.")] = {}
    metrics_token: Annotated[str | None, doc("A bearer token that reads all of /metrics, and nothing else.")] = None
    allowed_hosts: Annotated[Globs, doc("Host headers accepted besides loopback.")] = ()
    allowed_origins: Annotated[Globs, doc("Origin headers accepted besides loopback.")] = ()
    max_sessions: Annotated[Count, doc("Sessions that one token may hold, and as many listen streams.")] = 1000
    session_idle_ms: Annotated[Count, doc("How long an unused session lasts.")] = 3_600_000


class Limits(Section, frozen=True):
    """Input past a limit fails that one call or server."""

    message_mb: Annotated[Count, doc("The size of one message, in either direction.")] = 64
    nesting: Annotated[int, Meta(ge=1, le=500), doc("How deep a call's arguments may nest.")] = 128
    calls_in_flight: Annotated[Count, doc("Unanswered calls to one server instance.")] = 4096
    tools_per_server: Annotated[Count, doc("Tools, prompts or resources that one server may list.")] = 20_000
    starting_servers: Annotated[Count, doc("Servers that start at once to be listed.")] = 16


class Config(Section, frozen=True):
    """An mcpgw config."""

    servers: Annotated[dict[str, Server], doc("The MCP servers, by name.")] = {}
    agents: Annotated[dict[str, Agent] | None, doc("Rules, by agent. Without this section, all is allowed.")] = None
    defaults: Annotated[Defaults, doc("What happens when no agent is named.")] = field(default_factory=Defaults)
    surface: Annotated[Surface | tuple[Surface, ...], doc("Which tools clients are shown.")] = "search"
    pinned: Annotated[Globs, doc("Real tools (`server::tool`) listed beside the gateway's own.")] = ()
    search: Annotated[Search, doc("How search ranks tools.")] = field(default_factory=Search)
    jobs: Annotated[Jobs, doc("Background calls.")] = field(default_factory=Jobs)
    results: Annotated[Results, doc("Long results.")] = field(default_factory=Results)
    audit: Annotated[Audit, doc("The audit log.")] = field(default_factory=Audit)
    http: Annotated[Http, doc("Serving over HTTP.")] = field(default_factory=Http)
    limits: Annotated[Limits, doc("Bounds on size and load.")] = field(default_factory=Limits)


class Rules(Section, frozen=True):
    """A separate file of agents' rules, such as agent-mcp-gateway's `.mcp-gateway-rules.json`."""

    agents: Annotated[dict[str, Agent], doc("Rules, by agent.")] = {}
    defaults: Annotated[Defaults, doc("What happens when no agent is named.")] = field(default_factory=Defaults)
