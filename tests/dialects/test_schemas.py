"""Schemas that OpenAI accepts, against a simulator that refuses what Claude refuses."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from proxy.simulator import Fault, Reply, Simulator
from tests.dialects.harness import (
    CHAT,
    SONNET,
    Chat,
    answer,
    edge_over,
    kinds,
    post,
    sent,
    tool_use,
    user,
)

TEXT, NULL = {"type": "string"}, {"type": "null"}


def closed(**properties):
    listed = {"properties": properties, "required": list(properties)}
    return {"type": "object", **listed, "additionalProperties": False}


def request(*schemas, output=None, strict=True, **fields):
    functions = [
        {"name": f"t{n}", "parameters": s, "strict": strict} for n, s in enumerate(schemas)
    ]
    if output is not None:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": output}}
    tools = [{"type": "function", "function": function} for function in functions]
    return {"messages": [user("Go")], "tools": tools, **fields}


async def adapted(edge, simulator, body):
    """The changes that a request needed. Upstream must accept it the first time."""
    before = len(simulator.calls)
    reply = await post(edge, CHAT, body)
    assert (reply.status, len(simulator.calls) - before) == (200, 1), simulator.calls[before].error
    return reply.headers.get("x-tokenthrift-adapted")


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        ({"type": "number"}, {"minimum": 0.5, "exclusiveMaximum": 9, "multipleOf": 2}),
        (TEXT | {"format": "date"}, {"minLength": 1, "maxLength": 10}),
        (TEXT, {"format": "uri-reference", "pattern": "^(?=a)"}),
        ({"type": "array", "items": TEXT}, {"minItems": 2, "maxItems": 3, "uniqueItems": True}),
        (closed(a=TEXT), {"not": {"const": 1}, "minProperties": 1}),
        (TEXT, {"x-order": 1, "nullable": True}),
    ],
)
async def test_a_constraint_moves_to_its_description_at_any_depth(edge, simulator, kept, dropped):
    def around(leaf):
        rows = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/row"}, NULL]}}
        return closed(rows=rows) | {"$defs": {"row": closed(maximum=leaf)}}

    schema = around(kept | dropped | {"description": "Mine."})
    changes = await adapted(edge, simulator, request(schema, output=schema))

    words = f"Mine.\n\nMust also match this JSON Schema: {json.dumps(dropped, separators=',:')}"
    expected, body = around(kept | {"description": words}), sent(simulator)
    assert changes == "json_schema, tool_schema"
    assert body["tools"] == [{"name": "t0", "input_schema": expected, "strict": True}]
    assert body["output_config"]["format"]["schema"] == expected


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (closed(a={"type": "integer", "minimum": 1, "x-a": 1}, b={"$ref": "#"}), {"strict": False}),
        (closed(a={"oneOf": [TEXT, NULL]}, anyOf={}), {"strict": False}),
        (closed(a=TEXT | {"x-order": 1}), {"model": "claude-opus-5-5"}),
        ({"type": "object", "properties": {"a": {"type": "object"}}}, {}),
        (closed(a=TEXT | {"pattern": r"^\\b[(?=]\d{2}$", "title": "A", "default": "x"}), {}),
        (closed(a={"enum": [1, None], "default": {"minimum": 1}}) | {"$schema": "s"}, {}),
        (closed(a={"type": "array", "minItems": 1, "items": {"allOf": [closed(b=TEXT)]}}), {}),
    ],
)
async def test_a_schema_that_claude_accepts_keeps_its_bytes(edge, simulator, schema, fields):
    assert await adapted(edge, simulator, request(schema, **fields)) is None
    assert json.dumps(schema, separators=",:").encode() in simulator.calls[-1].body


@pytest.mark.parametrize(
    "schema",
    [
        closed(children={"type": "array", "items": {"$ref": "#"}}),
        closed(a={"$ref": "#/$defs/a"})
        | {"$defs": {"a": closed(b={"$ref": "#/$defs/b"}), "b": closed(a={"$ref": "#/$defs/a"})}},
        closed(scores={"type": "object", "additionalProperties": {"type": "integer"}}),
        closed(anything={}, name=TEXT | {"maxLength": 9}),
        closed(pair={"type": "array", "prefixItems": [TEXT, NULL]}),
        closed(**{f"p{n}": {"anyOf": [TEXT, NULL]} for n in range(17)}),
        closed(**{f"p{n}": TEXT for n in range(25)}) | {"required": []},
    ],
    ids=["recursive", "mutual", "free keys", "free value", "tuple", "unions", "optional"],
)
async def test_what_cannot_be_enforced_is_sent_whole(edge, simulator, schema):
    changes = await adapted(edge, simulator, request(schema, output=schema))
    body = sent(simulator)
    assert (changes, "output_config" in body) == ("json_schema_unenforced, strict", False)
    assert body["tools"] == [{"name": "t0", "input_schema": schema}]
    assert json.dumps(schema, separators=",:") in body["system"][-1]["text"]


async def test_an_output_schema_is_closed_and_its_one_of_renamed(edge, simulator):
    schema = {"type": "object", "properties": {"a": {"oneOf": [TEXT, NULL]}}, "required": ["a"]}
    assert await adapted(edge, simulator, request(output=schema)) == "json_schema"
    assert sent(simulator)["output_config"]["format"]["schema"] == closed(a={"anyOf": [TEXT, NULL]})


@pytest.mark.parametrize(
    ("schema", "strict"), [(closed(a=TEXT), 20), (closed(a={"type": ["string", "null"]}), 16)]
)
async def test_the_first_tools_stay_strict(edge, simulator, schema, strict):
    assert await adapted(edge, simulator, request(*[schema] * strict)) is None
    assert await adapted(edge, simulator, request(*[schema] * 30)) == "strict"
    flags = ["strict" in tool for tool in sent(simulator)["tools"]]
    assert flags == [True] * strict + [False] * (30 - strict)


@pytest.mark.parametrize("union", ["anyOf", "oneOf", "allOf"])
async def test_a_union_at_the_top_becomes_one_object(edge, simulator, union):
    by_id = closed(kind={"const": "id"}, id=TEXT)
    by_url = closed(kind={"const": "url"}, url={"$ref": f"#/{union}/0/properties/id"})
    schema = {union: [by_id, {"$ref": "#/$defs/url"}], "$defs": {"url": by_url}}
    assert await adapted(edge, simulator, request(schema, strict=False)) == "tool_schema"

    flat = sent(simulator)["tools"][0]["input_schema"]
    assert list(flat["properties"]) == ["kind", "id", "url"]
    assert flat["required"] == (["kind", "id", "url"] if union == "allOf" else ["kind"])
    assert f'"{union}":[' in flat["description"]
    values = [{"kind": "id", "id": "1"}, {"kind": "url", "url": "u"}, {"kind": "url", "url": 1}]
    verdicts = [Draft202012Validator(flat).is_valid(value) for value in values]
    assert verdicts == [union != "allOf", union != "allOf", False]


async def test_adapted_tools_keep_their_thinking_on_the_next_turn(edge, simulator):
    body = request({"anyOf": [closed(a=TEXT)]}, *[closed(a=TEXT | {"maxLength": 3})] * 21)
    simulator.script(Reply([tool_use("t1", a="x")], "Plan."))
    [said] = Chat.said(await answer(edge, CHAT, body))
    body["messages"] += [said, Chat.result(said["tool_calls"][0]["id"], "ok")]
    assert await adapted(edge, simulator, body) == "tool_schema, strict"
    assert kinds(sent(simulator)["messages"][1]) == ["thinking", "tool_use"]


@pytest.mark.parametrize(
    ("message", "refusals", "status", "calls", "changes"),
    [
        ("tools.1.input_schema: unknown keyword", 1, 200, 2, "tool_schema"),
        ("The compiled grammar is too large", 2, 200, 3, "strict, tool_schema"),
        ("The compiled grammar is too large", 3, 400, 3, "strict, tool_schema"),
        ("Your credit balance is too low", 1, 400, 1, None),
    ],
)
async def test_an_unpublished_limit_is_met_after_a_refusal(
    edge, simulator, message, refusals, status, calls, changes
):
    body = request(closed(a=TEXT), closed(a=TEXT | {"x-order": 1}))
    del body["tools"][1]["function"]["strict"]
    simulator.fail_next(Fault(status=400, message=message, count=refusals))
    reply = await post(edge, CHAT, body)
    assert (reply.status, len(simulator.calls)) == (status, calls)
    assert reply.headers.get("x-tokenthrift-adapted") == changes
    assert (message.encode() in await reply.read()) == (status == 400)


async def test_an_open_object_is_closed_once_upstream_refuses_it(edge, simulator):
    simulator.fail_next(Fault(status=400, message="output_config.format.schema: must be closed"))
    schema = {"type": "object", "properties": {"a": TEXT}, "required": ["a"]}
    reply = await post(edge, CHAT, request(output=schema))
    assert (reply.status, reply.headers["x-tokenthrift-adapted"]) == (200, "json_schema")
    assert sent(simulator)["output_config"]["format"]["schema"] == closed(a=TEXT)


LEAVES = st.sampled_from(
    [
        *(TEXT, NULL, {}, True, {"$ref": "#"}, {"$ref": "#/properties/a"}, {"enum": [[1], 2]}),
        *(TEXT | {"maxLength": 2}, {"type": "integer", "maximum": 3}, TEXT | {"x-a": {}}),
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(closed, a=inner, minimum=inner),
        st.builds(lambda a: {"type": "object", "properties": {"a": a}}, inner),
        st.builds(lambda a: {"type": "array", "items": a, "maxItems": 2}, inner),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, max_size=2), min_size=1
        ),
    ),
    max_leaves=6,
).filter(lambda schema: isinstance(schema, dict))


@settings(max_examples=100)
@given(SCHEMAS, SCHEMAS, st.sampled_from([SONNET, "claude-haiku-4-5"]))
def test_any_schema_is_accepted_at_once_and_the_same_way_again(tool, output, model):
    async def check():
        simulator, body = Simulator(), request(tool, closed(a=tool), output=output, model=model)
        changes = [await adapted(edge_over(simulator), simulator, body) for _ in range(2)]
        assert (changes[0], simulator.calls[0].body) == (changes[1], simulator.calls[1].body)

    asyncio.run(check())
