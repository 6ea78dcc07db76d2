"""What stays in memory after a request is bounded in bytes, whatever its shape."""

import gc
import json
import tracemalloc
from contextlib import contextmanager

import pytest

from proxy.planning.state import Conversation
from proxy.prompt.reader import PromptReader
from proxy.sized_cache import SizedCache
from tests.support.agent import DESIGN, rules
from tests.support.gateway import OPUS

BUDGET = 200_000
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


def said(content, **fields):
    return {"role": "user", "content": content, **fields}


def texts(count, seed):
    return [{"type": "text", "text": f"{seed} {n}"} for n in range(count)]


def result(seed, content):
    return {"type": "tool_result", "tool_use_id": f"toolu_{seed}", "content": content}


def read_call(seed):
    return {"type": "tool_use", "id": f"toolu_{seed}", "name": "Read", "input": {"path": seed}}


SHAPES = {
    "many blocks": lambda n: [said(texts(50, n))],
    "many messages": lambda n: [said(f"{n} {each}") for each in range(30)],
    "calls": lambda n: [said([read_call(f"{n}/{each}") for each in range(30)])],
    "many payloads": lambda n: [said([result(n, [{"type": "text", "text": '[{"a": 1}]'}] * 150)])],
    "nested markers": lambda n: (
        [said([result(n, [MARKED] * 300) | {"type": "search_result"}])] * 4 + [said(texts(40, n))]
    ),
    "a wide name": lambda n: [said([read_call(str(n)) | {"name": "x" * 8000 + "😀"}])],
    "a long effort": lambda n: [said(str(n), output_config={"effort": "x" * 30_000})],
}


@contextmanager
def measuring():
    def kept():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        yield kept
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cache", ["reader", "histories"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_reader_fills_its_budget_and_keeps_no_more(shape, cache, monkeypatch):
    for each in ("reader", "histories"):
        monkeypatch.setattr(f"proxy.prompt.{each}._REMEMBERED_BYTES", BUDGET * (each == cache))
    monkeypatch.setattr("proxy.prompt.parser.estimate_tokens", len)
    monkeypatch.setattr("proxy.prompt.parser._COUNTED_BLOCKS", 1)
    bodies = [
        json.dumps({"model": OPUS, "messages": messages}).encode()
        for n in range(14)
        for messages in [[said(f"{n} " * 2500), *SHAPES[shape](n), *[said("So?")] * 3]]
    ]
    reader = PromptReader(b"salt")
    with measuring() as kept:
        for body in bodies:
            reader.read(body, "tenant")
        assert BUDGET * 0.5 < kept() < BUDGET * 1.1


@pytest.mark.parametrize(("preset", "most"), [("lossless", 2), ("observe", 4)])
async def test_large_conversations_leave_memory_and_are_found_again(
    start, monkeypatch, preset, most
):
    monkeypatch.setattr("proxy.gateway.conversations.CONVERSATIONS_BYTES", 50_000)
    monkeypatch.setattr("proxy.gateway.dry_run._CONVERSATIONS_BYTES", 50_000)
    rig = await start(rules(preset, cache={"keepalive": {"enabled": False}}))
    system = texts(1000, "rule")

    def alive():
        gc.collect()
        return sum(type(each) is Conversation for each in gc.get_objects())

    async def ask(*messages):
        body = {"model": OPUS, "max_tokens": 9, "system": system, "messages": list(messages)}
        return rig.record_of(await rig.post(body)).conversation

    before = alive()
    first = await ask(said(f"{DESIGN} 0"))
    for n in range(1, 6):
        await ask(said(f"{DESIGN} {n}"))
    assert 0 < alive() - before <= most
    assert await ask(said(f"{DESIGN} 0"), said("Done.", role="assistant"), said("Go on.")) == first


def test_the_least_recently_used_go_until_a_new_value_fits():
    cache = SizedCache(4500, len)
    for key in "abcc":
        cache[key] = "x" * 1000
    cache.get("a")
    cache["d"] = "x" * 2000
    assert [key for key in "abcd" if cache.get(key)] == ["a", "d"]


def test_a_value_that_outgrows_the_cache_leaves_no_older_copy():
    cache = SizedCache(1000, len)
    cache["a"] = "small"
    cache["a"] = "x" * 1000
    assert cache.get("a") is None
