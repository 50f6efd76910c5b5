"""Fuzzes message framing, from a client and from a server: no bytes raise, every line that goes out is strict JSON,
each request ends exactly once, and how the stream was cut changes nothing.

pip install atheris
python -m tests.fuzz.framing -max_total_time=300
"""

import json
import logging
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mcpgw"]):
    from mcpgw.config.policy import ArgRule, breach
    from mcpgw.core import arguments
    from mcpgw.core.jobs.paging import Pages
    from mcpgw.core.operation import _outcome
    from mcpgw.protocol import eras, wire
    from mcpgw.protocol.errors import INTERNAL_ERROR, GatewayError, RpcError
    from mcpgw.protocol.framing import Lines, write_lines
    from mcpgw.protocol.peer import Peer

RESULT = (
    b'{"content":[{"type":"text","text":"a\\ud83d\\u00e9"},{"type":"audio","data":"AA"},'
    b'{"type":"resource","resource":{"text":"abcdef"}}],"structuredContent":[1.10],"_meta":{"a":1},"isError":true}'
)
SEEDS = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"b":[1e400,"\\ud800"]}}}\n',
    b'{"jsonrpc":"2.0","id":"a","method":"hold"}\r\n'
    b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"a"}}\n',
    b'[{"jsonrpc":"2.0","id":1,"method":"ping"},{"jsonrpc":"2.0","method":"note"},7]\n',
    b'{"jsonrpc":"2.0","id":1,"method":"call","params":"{\\"a\\":\\n[[[[]]]]}"}\n',
    b'{"jsonrpc":"2.0","id":1,"result":%b}\n' % RESULT,
    b'{"jsonrpc":"2.0","id":1,"result":{"resultType":"complete","messages":[{"content":{"type":"audio"}}]}}\n',
    b'banner {"result":{"a":NaN,"b":"\xff"},"id":2,"jsonrpc":"2.0"}\n',
    b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"no","data":{}}}\n' * 3,
]
WORDS = [b"\\ud800", b"\\udc00", b"NaN", b"-Infinity", b"1e999", b"null", b"9" * 40, b"[" * 60, b"]" * 60, b'"id":']


class Conversation:
    """The channel and handler of a peer that has sent three requests."""

    def __init__(self, facing_server):
        self.written, self.ends = bytearray(), Counter()
        self.peer = Peer(self, self, (lambda noise: None) if facing_server else None)
        for id in (1, 2, 3):
            self.peer.request("tools/call", {}, Waiter(self, id))

    def send(self, message):
        write_lines([message], self.written.extend)

    def skip(self):
        pass

    def on_request(self, request):
        with suppress(GatewayError):
            given = arguments.read(request.params, 3)
            self.send([given, [breach([ArgRule("", "*", "*", name, ("a*",))], None, given) for name in given]])
        if request.method != "hold":
            request.reply({"params": request.params or None})

    def on_notification(self, method, params, parent):
        wire.plain(wire.members(params or {}).get("progressToken"))


class Waiter:
    def __init__(self, conversation, id):
        self.conversation, self.id = conversation, id

    def on_result(self, fields):
        """All that the call path may do with a server's result."""
        self.conversation.ends[self.id] += 1
        for result in (fields, eras.from_modern(dict(fields))):
            _outcome(result)
            for answer in (result, Pages(result).page({}, 0, 3)):
                self.conversation.send([eras.for_client(answer, "tools/call", version) for version in eras.SUPPORTED])

    def on_error(self, failure):
        self.conversation.ends[self.id] += 1
        self.conversation.send([failure.message, wire.plain(getattr(failure, "data", None))])


def converse(stream, facing_server, limit, step):
    conversation = Conversation(facing_server)
    lines = Lines(conversation.peer.receive, conversation.peer.oversize, limit)
    for at in range(0, len(stream), step):
        lines.feed(stream[at : at + step])
    lines.flush()
    conversation.peer.close(RpcError(INTERNAL_ERROR, "closed"))
    assert conversation.ends == {1: 1, 2: 1, 3: 1} and not conversation.peer.owed
    return conversation.written


def refuse(constant):
    raise ValueError(constant)


def one_input(data):
    if len(data) < 3:
        return
    stream, facing_server, limit = data[2:], data[0] & 1, 100 if data[0] & 2 else 1 << 20
    written = converse(stream, facing_server, limit, len(stream))
    assert written == converse(stream, facing_server, limit, data[1] + 1)
    for line in written.splitlines():
        with suppress(RecursionError):
            json.loads(line.decode(), parse_constant=refuse, parse_int=str)


def reraise(record):
    """The peer logs what a handler raises, and carries on."""
    raise AssertionError(record.getMessage())


def main():
    logging.getLogger("mcpgw").addFilter(reraise)
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(SEEDS):
            for mode in range(4):
                (corpus / f"{number}-{mode}").write_bytes(bytes([mode, 7]) + seed)
        words = Path(folder, "words")
        words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in WORDS))
        flags = [
            f"-dict={words}",
            "-max_len=4096",
            "-len_control=10",
            "-timeout=10",
            f"-artifact_prefix={tempfile.gettempdir()}/",
        ]
        atheris.Setup([*sys.argv[:1], *flags, *sys.argv[1:], str(corpus)], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
