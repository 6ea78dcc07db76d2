"""A history that is recognised by its hash reads exactly as one that is parsed."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.prompt.parser import SectionParser
from proxy.prompt.prompt import QUICK_BLOCKS, Prompt
from proxy.prompt.reader import LongReadError, PromptReader
from proxy.prompt.spans import UnreadableError

SALT = b"salt"
PARSE = SectionParser.parse
OPENING = {"role": "user", "content": "An opening that is long enough to be kept. " * 100}

blocks = st.sampled_from(
    [
        {"type": "text", "text": 'a "messages": [ in text'},
        {"type": "text", "text": "marked", "cache_control": {"type": "ephemeral"}},
        {"type": "text", "text": "lone \ud800"},
        {"type": "tool_result", "tool_use_id": "a", "content": '[{"a": 1}]'},
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "compaction", "content": "so far"},
    ]
)
messages = st.none() | st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "system"]),
        "content": st.lists(blocks, max_size=2),
    }
)
steps = st.tuples(st.integers(0, 5), st.lists(messages, max_size=8), st.booleans(), st.booleans())


def described(prompt: Prompt):
    spans = [prompt.in_body(number, block.span) for number, block in enumerate(prompt.blocks)]
    keys = prompt.prefix_key(len(spans) - 1), prompt.history_key(len(prompt.sections))
    columns = prompt.starts, prompt.sizes, prompt.with_payloads, prompt.answer_sections
    rest = prompt.unusual_messages, prompt.client_markers, prompt.media, prompt.notable
    return prompt.fields, prompt.sections, spans, keys, columns, rest


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(steps, min_size=2, max_size=6), st.sampled_from([None, 1]))
def test_a_reader_with_memory_agrees_with_a_fresh_one(steps, indent):
    reader, history = PromptReader(SALT), []
    for rewound, added, system_first, has_decoy in steps:
        history = history[: len(history) - rewound] + added
        body = {"model": "m" * (rewound + 1), "messages": [OPENING, *history]}
        system = {"system": [{"type": "text", "text": "be brief"}] * rewound}
        body = system | body if system_first else body | system
        if has_decoy:
            body = {"metadata": {"messages": body["messages"]}} | body
        encoded = json.dumps(body, indent=indent).encode()
        fresh = PromptReader(SALT).read(encoded, "tenant")
        assert described(reader.read(encoded, "tenant")) == described(fresh)


def long_conversation(count):
    turns = [{"role": "user", "content": f"{number} " + "word " * 2000} for number in range(count)]
    return json.dumps({"model": "m", "messages": turns}).encode()


def test_a_known_history_makes_a_long_body_quick_for_its_own_tenant_only():
    reader = PromptReader(SALT)
    reader.read(long_conversation(120), "one")
    assert len(reader.read(long_conversation(122), "one", only_if_quick=True).blocks) == 122
    with pytest.raises(LongReadError):
        reader.read(long_conversation(122), "other", only_if_quick=True)


@pytest.mark.parametrize("opening", ["plain", "lone \ud800"])
def test_only_the_new_turn_is_parsed_however_many_blocks_came_before(opening, monkeypatch):
    monkeypatch.setattr("proxy.prompt.reader._REMEMBERED_BYTES", 0)
    reader = PromptReader(SALT)
    turns = [{"role": "user", "content": f"{opening} {n}"} for n in range(QUICK_BLOCKS + 100)]
    reader.read(json.dumps({"model": "m", "messages": turns[:-2]}).encode(), "one")
    with patch.object(SectionParser, "parse", autospec=True, side_effect=PARSE) as parse:
        reader.read(json.dumps({"model": "m", "messages": turns}).encode(), "one")
    assert parse.call_count == 5


def test_a_history_too_long_for_memory_still_finds_its_start_there(monkeypatch):
    monkeypatch.setattr("proxy.prompt.reader._REMEMBERED_BYTES", 100_000)
    monkeypatch.setattr("proxy.prompt.histories._REMEMBERED_BYTES", 0)
    reader = PromptReader(SALT)
    turns = [{"role": "user", "content": f"turn {n}"} for n in range(100)]
    body = json.dumps({"model": "m", "messages": turns}).encode()
    reader.read(body, "one")
    with patch.object(SectionParser, "parse", autospec=True, side_effect=PARSE) as parse:
        reader.read(body, "one")
    assert 0 < parse.call_count < 50


def test_a_known_history_does_not_excuse_a_broken_body():
    reader = PromptReader(SALT)
    reader.read(long_conversation(8), "one")
    with pytest.raises(UnreadableError):
        reader.read(long_conversation(10)[:-1], "one")
