"""`results.max_chars`: long results come in pages."""

import json

import pytest
from harness import error_of, text_of
from hypothesis import given, settings
from hypothesis import strategies as st
from job_harness import ask, finish, head_of, submit

from mcpgw.core.jobs.paging import Pages
from mcpgw.protocol import wire

IMAGE = {"type": "image", "data": "A" * 400, "mimeType": "image/png"}


def holder(block):
    return block.get("resource", block)


def follow(first, read):
    pages = [first]
    while "nextOffset" in (head := head_of(pages[-1])):
        pages.append(read(head["jobId"], head["nextOffset"]))
    return pages


def rebuild(pages):
    result, blocks = {}, []
    for page in pages:
        content = page["content"][1:]
        if head_of(page).get("continued"):
            holder(blocks[-1])["text"] += holder(content.pop(0))["text"]
        result, blocks = result | page, blocks + content
    return result | {"content": blocks}


def sizes(pages):
    return [sum(len(holder(block).get("text", "")) for block in page["content"][1:]) for page in pages]


def test_the_pages_rebuild_the_original_even_in_another_gateway(home, store, era, server_era):
    home.configure({"mock": home.mock(era=server_era)}, results={"max_chars": 20_000}, jobs={"store": store})
    resource = {"type": "resource", "resource": {"uri": "file:///a", "text": "é\r\n😀" * 5000}}
    content = [{"type": "text", "text": "".join(f"{n:05}" for n in range(10_000))}, IMAGE, resource, IMAGE]
    original = {"content": content, "structuredContent": {"n": 2**53 + 1}, "isError": True, "unknown": 1}
    first, other = home.start(era=era).invoke("mock::raw", result=json.dumps(original)), home.start(era=era)
    pages = follow(first, lambda job, offset: ask(other, job, offset=offset))
    assert sizes(pages) == [20_000, 20_000, 20_000, 10_000, 0]
    assert ["structuredContent" in page for page in pages] == [False] * 4 + [True]
    assert original.items() <= rebuild(pages).items()
    assert error_of(ask(other, head_of(first)["jobId"], offset=70_001))["code"] == "INVALID_ARGUMENTS"


texts = st.text('a"\\\né😀\ud83d', max_size=12)
blocks = st.one_of(
    st.builds(lambda text: {"type": "text", "text": text, "annotations": {"priority": 1}}, texts),
    st.builds(lambda text: {"type": "resource", "resource": {"uri": "a:b", "text": text}}, texts),
    st.sampled_from([IMAGE, {"type": "resource", "resource": {"blob": ""}}, {"type": "text", "text": 5}]),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(blocks, max_size=6), st.integers(1, 15), st.sampled_from([{}, {"structuredContent": {"a": 1}}]))
def test_any_result_is_rebuilt_from_pages_of_any_size(content, size, more):
    original = {"content": content, **more}
    stored = Pages(json.dumps(original).encode())

    def read(job, offset):
        return json.loads(wire.encode(stored.page({"jobId": job}, offset, size)))

    assert rebuild(follow(read("job", 0), read)) == original


def test_only_text_past_the_limit_is_paged(home):
    home.configure(results={"max_chars": 100})
    client = home.start()
    result = {"content": [{"type": "text", "text": "é" * 100}, IMAGE], "structuredContent": {"a": "b" * 200}}
    assert client.invoke("mock::raw", result=json.dumps(result)) == result
    assert head_of(client.invoke("mock::blob", size=101))["nextOffset"] == 100
    assert json.loads(text_of(client.call("gateway_describe", id="mock::raw")))["name"] == "raw"


def test_a_jobs_long_result_is_paged_too(home):
    home.configure(results={"max_chars": 100})
    client = home.start()
    first = finish(client, submit(client, "mock::blob", {"size": 250}))
    assert sizes(follow(first, lambda job, offset: ask(client, job, offset=offset))) == [100, 100, 50]


@pytest.mark.parametrize(
    ("surface", "tool", "arguments"),
    [
        ("direct", "mock__blob", {"size": 150}),
        ("browse", "execute_tool", {"server": "mock", "tool": "blob", "args": {"size": 150}}),
    ],
)
def test_every_surface_pages_and_lists_the_tool_that_reads_on(home, surface, tool, arguments):
    home.configure(surface=surface, results={"max_chars": 100})
    client = home.start()
    assert "gateway_invoke_status" in client.tools()
    assert sizes(follow(client.call(tool, **arguments), lambda job, at: ask(client, job, offset=at))) == [100, 50]


def test_pages_belong_to_the_caller(home):
    home.configure(agents=dict.fromkeys("ab", {"allow": {"servers": ["*"]}}), results={"max_chars": 10})  # noqa: RUF024
    client = home.start()
    job = head_of(client.call("gateway_invoke", id="mock::blob", args={"size": 15}, agent_id="a"))["jobId"]
    assert ask(client, job, offset=10, agent_id="a")["content"][1]["text"] == "xxxxx"
    assert error_of(ask(client, job, offset=10, agent_id="b"))["code"] == "JOB_NOT_FOUND"


def test_a_result_that_cannot_be_stored_comes_whole(home, store):
    home.configure(results={"max_chars": 10}, jobs={"store": store, "max_store_mb": 1})
    client = home.start()
    assert text_of(client.invoke("mock::blob", size=2 << 20)) == "x" * (2 << 20)
    assert "jobs.max_store_mb" in client.stderr


def test_the_call_command_prints_the_whole_result(home):
    home.configure(results={"max_chars": 10})
    assert home.run("call", "mock::blob", '{"size": 50}').stdout == "x" * 50 + "\n"


def test_a_null_structured_content_gets_no_page_and_no_wrapping(home):
    home.configure(results={"max_chars": 10})
    client = home.start()
    original = {"content": [{"type": "text", "text": "x" * 15}]}
    first = client.invoke("mock::raw", result=json.dumps(original | {"structuredContent": None}))
    pages = follow(first, lambda job, offset: ask(client, job, offset=offset))
    assert (len(pages), rebuild(pages)) == (2, original)
