"""A stdio MCP server that misbehaves to order. Standard library only.

Its one argument is a JSON object of options:

    era          "legacy" (default) or "modern"
    on_probe     what a legacy server does with server/discover: "error" (default), "silent", "exit", "exit_next"
    on_notice    the code of an error with which it answers every notification, as it should not
    restless     each listing of tools is different, and is followed by list_changed
    tools        definitions, or just names, that replace the built-in tools; calling one echoes its name and arguments
    tools_file   the same, read from a JSON file at each listing
    page_size, instructions, prompts (names), resources (URIs), templates
    journal      a file that gets one JSON line for the start, and for each message received
    delay        seconds before it reads anything
    list_delay   seconds that it takes to list its tools
    stubborn     ignore the end of input and SIGTERM
    banner       printed to stdout at the start and before each message
"""

import itertools
import json
import os
import queue
import signal
import sys
import threading
import time

OPTIONS = json.loads(sys.argv[1]) if len(sys.argv) > 1 else {}
MODERN = OPTIONS.get("era") == "modern"
META = "io.modelcontextprotocol/"
lock, ids = threading.Lock(), itertools.count(1)
answers, cancelled, listens, subscribed, memory, added = {}, {}, {}, set(), {}, []
resources = list(OPTIONS.get("resources", []))


def write(data):
    with lock:
        sys.stdout.buffer.write(OPTIONS.get("banner", "").encode() + data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def note(**event):
    if "journal" in OPTIONS:
        with open(OPTIONS["journal"], "a") as journal:
            journal.write(json.dumps({"pid": os.getpid(), **event}) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def announce(method, wanted, **params):
    if not MODERN:
        send(method=method, params=params)
    for id, asked in list(listens.items()):
        if wanted(asked):
            send(method=method, params={**params, "_meta": {META + "subscriptionId": id}})


class Tools:
    """Each method is a tool. It gets the request, and returns a result, or None to answer by itself or never."""

    def echo(self, request, message="", stall=0, **_):
        """Return the message."""
        if stall:  # nothing is read meanwhile
            time.sleep(stall)
        return text(message)

    def request(self, request, **_):
        """Return the request line, exactly as it arrived."""
        return text(request["line"])

    def raw(self, request, result="", line=""):
        """Answer with this JSON text as the result, or with this line, in which ID stands for the id."""
        line = line or '{"jsonrpc":"2.0","id":ID,"result":' + result + "}"
        write(line.replace("ID", json.dumps(request["id"]), 1).encode("utf-8", "surrogateescape") + b"\n")

    def flood(self, request, line="", times=0):
        """Write a line many times, reading nothing meanwhile. N stands for its number."""
        for start in range(0, times, 10_000):
            write("".join(line.replace("N", str(n)) + "\n" for n in range(start, min(start + 10_000, times))).encode())
        note(method="flooded")
        return text("flooded")

    def blob(self, request, size=0):
        """Return a text of this size."""
        return text("x" * size)

    def sleep(self, request, seconds=0, every=0, message="slept"):
        """Wait, and report progress at an interval."""
        stop, start = cancelled.setdefault(request["id"], threading.Event()), time.monotonic()
        while (left := start + seconds - time.monotonic()) > 0:
            if stop.wait(min(every or left, left)):
                return None
            if every and (token := request["params"].get("_meta", {}).get("progressToken")) is not None:
                progress = {"progressToken": token, "progress": time.monotonic() - start, "total": seconds}
                send(method="notifications/progress", params=progress)
        return text(message)

    def crash(self, request, say="", code=1):
        """Exit without answering."""
        print(say, file=sys.stderr, flush=True)
        os._exit(code)

    def fail(self, request, code=-32000, message="failed", data=None):
        """Answer with a JSON-RPC error."""
        send(id=request["id"], error={"code": code, "message": message, "data": data})

    def stderr(self, request, size=0, say=""):
        """Write bytes that are not UTF-8 to stderr."""
        sys.stderr.buffer.write(b"\xff" * size + say.encode() + b"\n")
        sys.stderr.buffer.flush()
        return text("written")

    def process(self, request):
        """Return the process id, folder, arguments and environment."""
        return text({"pid": os.getpid(), "cwd": os.getcwd(), "argv": sys.argv[2:], "env": dict(os.environ)})

    def remember(self, request, value=None):
        """Keep a value, and return the one before."""
        before, memory["value"] = memory.get("value"), value
        return text({"before": before})

    def log(self, request, level="info", data=""):
        """Send a log message."""
        if not MODERN or META + "logLevel" in request["params"]["_meta"]:
            send(method="notifications/message", params={"level": level, "data": data})
        return text("logged")

    def ask(self, request, method="roots/list", params=None, after=0):
        """Ask the client something, and return its answer."""
        time.sleep(after)
        if not MODERN:
            id = f"q{next(ids)}"
            answers[id] = queue.Queue()
            send(id=id, method=method, params=params or {})
            reply = answers[id].get()
            return text(reply.get("result") or {"error": reply["error"]})
        if request["params"].get("requestState") == "asked":
            return text(request["params"]["inputResponses"]["q"])
        asked = {"q": {"method": method, "params": params or {}}}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": "asked"}

    def add_tool(self, request, name="", quietly=False):
        """Offer one more tool."""
        added.append(name)
        if not quietly:
            announce("notifications/tools/list_changed", lambda asked: asked.get("toolsListChanged"))
        return text("added")

    def touch(self, request, uri=""):
        """Change a resource, or make it."""
        if uri not in resources:
            resources.append(uri)
            announce("notifications/resources/list_changed", lambda asked: asked.get("resourcesListChanged"))
        elif MODERN or uri in subscribed:
            announce("notifications/resources/updated", lambda a: uri in a.get("resourceSubscriptions", []), uri=uri)
        return text("touched")


BUILT_IN = {name: function for name, function in vars(Tools).items() if not name.startswith("_")}


def definitions():
    tools = OPTIONS.get("tools")
    if "tools_file" in OPTIONS:
        with open(OPTIONS["tools_file"]) as file:
            tools = json.load(file)
    if tools is None:
        tools = [{"name": name, "description": function.__doc__} for name, function in BUILT_IN.items()]
    tools = [{"name": tool} if isinstance(tool, str) else tool for tool in [*tools, *added]]
    return [{"inputSchema": {"type": "object"}, **tool} for tool in tools]


def page(field, items, params):
    start, size = int(params.get("cursor", 0)), OPTIONS.get("page_size", len(items))
    more = {"nextCursor": str(start + size)} if start + size < len(items) else {}
    return {field: items[start : start + size], **more}


def greeting():
    capabilities = {"tools": {"listChanged": True}, "logging": {}}
    if "prompts" in OPTIONS:
        capabilities |= {"prompts": {"listChanged": True}, "completions": {}}
    if "resources" in OPTIONS:
        capabilities |= {"resources": {"listChanged": True, "subscribe": True}, "completions": {}}
    return {"capabilities": capabilities, "instructions": OPTIONS.get("instructions", "")}


def result_of(request):
    method, params = request["method"], request["params"]
    match method:
        case "tools/call" if params["name"] in BUILT_IN:
            return BUILT_IN[params["name"]](None, request, **params.get("arguments", {}))
        case "tools/call":
            return text({"tool": params["name"], "arguments": params.get("arguments")})
        case "server/discover" if MODERN:
            return {"supportedVersions": ["2026-07-28"], **greeting()}
        case "initialize" if not MODERN:
            info = {"name": "mock", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "serverInfo": info, **greeting()}
        case "tools/list" if OPTIONS.get("restless"):
            added[:] = [f"passing_{next(ids)}"]
            threading.Timer(0.03, lambda: send(method="notifications/tools/list_changed")).start()
            return page("tools", definitions(), params)
        case "tools/list":
            time.sleep(OPTIONS.get("list_delay", 0))
            return page("tools", definitions(), params)
        case "prompts/list":
            return page("prompts", [{"name": name} for name in OPTIONS["prompts"]], params)
        case "resources/list":
            return page("resources", [{"uri": uri, "name": uri} for uri in resources], params)
        case "resources/templates/list":
            templates = [{"uriTemplate": uri, "name": uri} for uri in OPTIONS.get("templates", [])]
            return page("resourceTemplates", templates, params)
        case "prompts/get":
            return {
                "messages": [{"role": "user", "content": text([params["name"], params.get("arguments")])["content"][0]}]
            }
        case "resources/read" if params["uri"].endswith("missing"):
            return send(id=request["id"], error={"code": -32602 if MODERN else -32002, "message": "no such resource"})
        case "resources/read" if params["uri"].endswith("/"):  # a folder
            return {"contents": [{"uri": uri, "text": ""} for uri in resources if uri.startswith(params["uri"])]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"text of {params['uri']}"}]}
        case "completion/complete":
            words = params.get("argument", {}).get("value", "").split()
            return {"completion": {"values": words or [params["ref"].get("name") or params["ref"]["uri"]], "total": 50}}
        case "resources/subscribe" | "resources/unsubscribe" if not MODERN:
            (subscribed.add if method == "resources/subscribe" else subscribed.discard)(params["uri"])
            return {}
        case "subscriptions/listen" if MODERN:
            listens[request["id"]] = params["notifications"]
            tagged = {"notifications": params["notifications"], "_meta": {META + "subscriptionId": request["id"]}}
            return send(method="notifications/subscriptions/acknowledged", params=tagged)
        case "logging/setLevel" | "ping" if not MODERN:
            return {}
    return send(id=request["id"], error={"code": -32022 if method == "initialize" else -32601, "message": "no"})


def answer(request):
    if (
        MODERN
        and request["method"] != "initialize"
        and META + "protocolVersion" not in request["params"].get("_meta", {})
    ):
        send(id=request["id"], error={"code": -32602, "message": "no protocol version"})
    elif (result := result_of(request)) is not None:
        send(id=request["id"], result={"resultType": "complete", **result} if MODERN else result)


def main():
    note(method="start")
    if OPTIONS.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(OPTIONS.get("delay", 0))
    write(b"")
    for line in sys.stdin.buffer:
        message = {"params": {}, **json.loads(line)}
        note(**message)
        method, on_probe = message.get("method"), OPTIONS.get("on_probe", "error")
        if method == "server/discover" and not MODERN and on_probe != "error":
            if on_probe == "exit" or (on_probe == "exit_next" and sys.stdin.buffer.readline()):
                os._exit(1)
        elif "id" not in message and "on_notice" in OPTIONS:
            send(id=None, error={"code": OPTIONS["on_notice"], "message": "no"})
        elif method == "notifications/cancelled":
            listens.pop(message["params"]["requestId"], None)
            cancelled.setdefault(message["params"]["requestId"], threading.Event()).set()
        elif method is None:
            answers.get(message["id"], queue.Queue()).put(message)
        elif "id" in message and message["params"].get("name") in ("sleep", "ask"):
            threading.Thread(target=answer, args=(message,), daemon=True).start()
        elif "id" in message:
            answer({**message, "line": line.decode()})
    while OPTIONS.get("stubborn"):
        time.sleep(1)
    os._exit(0)


main()
