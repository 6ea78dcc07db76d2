"""Whatever the gateway does not change reaches upstream byte for byte."""

import json
import re

import pytest
import toon_format
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import LOOKUP, results_in, rules
from tests.support.gateway import HAIKU, OPUS, play
from tests.support.simulated_api import words
from tests.support.upstreams import recording

SPACES = st.sampled_from(["", " ", "\n\t", "\r\n  "])
NUMBERS = ["1.10", "-0.0", "1E+2", "1e400", "123456789012345678901234567890"]
STRINGS = [
    r'"\ud83d"',
    r'"\uDC00x"',
    r'"\ud83e\udd80"',
    r'"\u00e9\/"',
    '"é漢"',
    r'"\\ud800"',
    '"}"',
]
KEYS = ['"z"', '"a"', '""', '"10"', '"9"', '"model"', r'"\u0062"']


def containers(values):
    members = st.dictionaries(st.sampled_from(KEYS), st.tuples(SPACES, values), max_size=4)
    objects = members.map(lambda d: "{" + ",".join(f"{k}:{s}{v}" for k, (s, v) in d.items()) + "}")
    return objects | st.lists(values, max_size=3).map(lambda items: f"[{' ,'.join(items)}]")


SOURCES = st.recursive(st.sampled_from([*NUMBERS, *STRINGS, "null"]), containers, max_leaves=8)


@st.composite
def bodies(draw, result='"ok"'):
    gap, string = draw(SPACES), draw(st.sampled_from(STRINGS))
    return f"""{gap}{{"invented":{draw(SOURCES)},"max_tokens"{gap}:{gap}2000,
      "tools":[{{"input_schema":{{"default":{draw(SOURCES)}}},"name":"look"{gap}}}],
      "system":[{{"text":"{words(900)}","type":"text"{gap}}}],"messages":[{gap}
      {{"content":[{{"type":"text","text":{string}}},{{"type":"new","x":{draw(SOURCES)}}}],"role":"user"}},
      {{"role":"assistant","content":[
        {{"type":"tool_use","id":"t","name":"look","input":{{"b":{draw(SOURCES)},"a":1.10}}}}]}},
      {{"role":"user","content":[{{"type":"tool_result","tool_use_id":"t","content":{result}}}]}}
      {gap}],"model":{gap}"{OPUS}"{gap}}}{gap}""".encode()  # fmt: skip


def without_markers(body):
    return re.sub(rb',"cache_control":\{[^}]*\}', b"", body)


def forwarded(requests, preset):
    seen = []

    async def scenario(rig):
        for number, body in enumerate(requests):
            assert (await rig.post(body, {"x-api-key": str(number)})).status == 200

    play(scenario, preset, upstream_app=recording(seen))
    return [body for _, body in seen]


@settings(max_examples=5)
@given(st.lists(bodies(), min_size=12, max_size=12))
def test_only_the_markers_differ(requests):
    sent = forwarded(requests, "lossless")
    assert all(b"cache_control" in body for body in sent)
    assert [without_markers(body) for body in sent] == requests
    assert forwarded(requests, "observe") == requests


def test_only_the_models_name_differs_when_a_request_is_routed():
    body = f"""{{ "metadata": {{"model": "{OPUS}", "n": 1.10}}, "mod\\u0065l" : "{OPUS}",
        "system": "You are a coding agent.",
        "max_tokens": 2000, "messages": [{{"role": "user", "content": "{LOOKUP} \\ud83d"}}]}}"""
    expected = body.replace(f' : "{OPUS}"', f' : "{HAIKU}"')
    assert forwarded([body.encode()], "balanced") == [expected.encode()]


def spelled(source, loads=json.loads):
    return loads(source, parse_int=str.encode, parse_float=str.encode, object_pairs_hook=tuple)


@settings(max_examples=5)
@given(st.lists(SOURCES, min_size=12, max_size=12), st.data())
def test_a_reencoded_result_holds_the_same_data_in_the_same_spelling(cells, data):
    rows = [f'{{\n    "b": {cell},\n    "a": 1.10\n  }}' for cell in cells]
    payloads = ["[\n  " + ",\n  ".join([row] * 12) + "\n]" for row in rows]
    requests = [data.draw(bodies(json.dumps(payload))) for payload in payloads]
    sent = forwarded(requests, rules("lossless", cache={"markers": False}))
    for payload, request, body in zip(payloads, requests, sent, strict=True):
        [result] = results_in(json.loads(body))
        if result.startswith("["):
            assert spelled(result) == spelled(payload)
        else:
            assert spelled(result.partition("\n")[2], toon_format.loads) == spelled(payload)
        before, after = request.split(json.dumps(payload).encode())
        assert body.startswith(before) and body.endswith(after)
    assert sent != requests


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"model": "claude-opus-5-6", "messages": [',
        b'{"model": "claude-opus-5-6", "messages": [{"role": "user", "content": "\xff"}]}',
        b'{"model":"a","model":"claude-opus-5-6","messages":[{"role":"user","content":"hi"}]}',
        b'\xef\xbb\xbf{"model": "claude-opus-5-6", "messages": []}',
        b'{"messages": ' + b"[" * 50_000 + b"]" * 50_000 + b"}",
    ],
    ids=["empty", "array", "cut", "not UTF-8", "repeated key", "BOM", "deep"],
)
def test_a_body_that_cannot_be_read_passes_through(body):
    assert forwarded([body], "aggressive") == [body]
