import base64

import pytest

from tests.support.simulated_api import HAIKU, Api, text, user

TEXT = {"type": "string"}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tools(schema, count=1, **more):
    return [{"name": f"t{n}", "input_schema": schema, **more} for n in range(count)]


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        ({"type": "integer", "minimum": 1}, "'minimum'"),
        ({"anyOf": [TEXT | {"maxLength": 9}, {"type": "null"}]}, "'maxLength'"),
        ({"type": "array", "items": TEXT, "minItems": 2}, "'minItems'"),
        (TEXT | {"pattern": "^(?!x)"}, "'pattern'"),
        ({"$ref": "#"}, "recursive"),
        ({"$ref": "#/$defs/lost"}, "no definition"),
        (TEXT | {"x-order": 1}, "'x-order'"),
        (holding(**{f"p{n}": {"type": ["string", "null"]} for n in range(17)}), "union"),
        ({"type": "object", "properties": {f"p{n}": TEXT for n in range(25)}}, "optional"),
    ],
)
async def test_only_an_enforced_schema_is_limited(inner, words):
    api, schema = Api(), holding(rows={"type": "array", "items": inner})
    form = {"format": {"type": "json_schema", "schema": schema}}
    assert words in await api.refusal(user(text(3)), output_config=form)
    assert words in await api.refusal(user(text(3)), tools=tools(schema, strict=True))
    await api.ask(user(text(3)), tools=tools(schema))


async def test_the_limits_on_tools():
    api, question = Api(), user(text(3))
    await api.ask(question, tools=tools(holding(minimum=TEXT), 20, strict=True))
    await api.ask(question, tools=tools(holding(a=TEXT | {"x-a": 1}), strict=True), model=HAIKU)
    assert "Too many" in await api.refusal(question, tools=tools(holding(), 21, strict=True))
    for union in ("anyOf", "oneOf", "allOf"):
        assert "top level" in await api.refusal(question, tools=tools({union: [holding()]}))


@pytest.mark.parametrize(
    ("kind", "label", "content", "words"),
    [
        ("image", "image/png", b"GIF89a", "appears to be image/gif"),
        ("image", "application/pdf", b"%PDF-1", "should be one of"),
        ("document", "image/gif", b"GIF89a", "should be one of"),
        ("document", "application/pdf", b"GIF89a", "appears to be image/gif"),
    ],
)
async def test_media_must_be_what_its_label_says(kind, label, content, words):
    source = {"type": "base64", "media_type": label, "data": base64.b64encode(content).decode()}
    assert words in await Api().refusal(user({"type": kind, "source": source}))
