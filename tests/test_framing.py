"""Properties of the parts that cut, read and write bytes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import DecodeError, Raw

from mcpgw.protocol import wire
from mcpgw.protocol.framing import LARGE, Lines, write_lines
from mcpgw.protocol.wire import Outgoing

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
text = st.text(st.sampled_from('a"\\[]{}\né😀\ud83d\ude00u'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab[{", max_size=2), inner, max_size=3),
)


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@seeded
@given(st.lists(st.binary(max_size=30)), st.integers(1, 20))
def test_lines_do_not_depend_on_how_the_stream_was_cut(chunks, limit):
    seen = []
    lines = Lines(lambda line: seen.append(bytes(line)), lambda ends: seen.append(None), limit)
    for chunk in chunks:
        lines.feed(chunk.replace(b"\0", b"\n"))
    lines.flush()
    whole = b"".join(chunks).replace(b"\0", b"\n").split(b"\n")
    assert seen == [line if len(line) <= limit else None for line in whole if line]


@seeded
@given(st.dictionaries(st.text("abc", max_size=3), values))
def test_members_stay_exactly_as_written(fields):
    members = wire.members(json.dumps(fields).encode())
    assert {key: bytes(value).decode() for key, value in members.items()} == {
        key: json.dumps(value) for key, value in fields.items()
    }


def test_a_broken_escape_before_half_a_pair_is_still_refused():
    with pytest.raises(DecodeError):
        wire.members(rb'{"a":"\u0\ud800"}')


def test_half_a_surrogate_pair_in_a_key_reads_as_the_replacement_character():
    assert wire.members(rb'{"a\udc00b":"\ud800"}') == {"a\ufffdb": Raw(rb'"\ud800"')}


@seeded
@given(values, st.integers(0, 4))
def test_nesting_is_counted_outside_strings(value, limit):
    assert wire.nests_deeper(Raw(json.dumps(value).encode()), limit) == (depth(value) > limit)


@seeded
@given(st.lists(st.sampled_from([0, 10, LARGE + 1]), max_size=5))
def test_messages_are_written_in_order_whatever_their_size(sizes):
    written = bytearray()
    write_lines(
        [Outgoing(id, result={"a": 1, "content": Raw(b'"%b"' % (b"x" * size))}) for id, size in enumerate(sizes)],
        written.extend,
    )
    expected = [
        {"jsonrpc": "2.0", "id": id, "result": {"a": 1, "content": "x" * size}} for id, size in enumerate(sizes)
    ]
    assert [json.loads(line) for line in written.splitlines()] == expected
