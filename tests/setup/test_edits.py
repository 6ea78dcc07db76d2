"""Whatever a settings file looks like, only our values change, and undoing restores its text."""

import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.cli.setup.edits import applied, undone
from proxy.cli.setup.json_text import value_of, with_value

VALUES = {("env", "URL"): "http://gateway", ("env", "HINTS"): "1", ("statusLine",): {"type": "x"}}

names = st.sampled_from(["env", "URL", "statusLine", 'a "}', "é"])
anything = st.recursive(
    st.sampled_from([None, 1.5, "", "1", '{"env": [', "\\"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=4,
)
settings = st.fixed_dictionaries(
    {},
    optional={
        "first": anything,
        "env": st.none() | st.dictionaries(names, anything, max_size=3),
        "statusLine": anything,
        "last": anything,
    },
)


@st.composite
def texts(draw):
    text = json.dumps(
        draw(settings),
        indent=draw(st.sampled_from([None, 0, 4, "\t"])),
        separators=draw(st.sampled_from([(",", ":"), (",", ": "), (" , ", " : ")])),
        ensure_ascii=draw(st.booleans()),
    ).replace("{}", draw(st.sampled_from(["{}", "{ }", "{\n}"])))
    text = draw(st.sampled_from(["", "\ufeff", "\n"])) + text + draw(st.sampled_from(["", "\n"]))
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


@given(texts())
def test_two_set_ups_change_only_our_values_and_one_undo_restores_the_text(text):
    once = applied(text, VALUES, [])
    before = value_of(text)
    env = (before.get("env") or {}) | {"URL": "http://gateway", "HINTS": "1"}
    assert value_of(once.text) == before | {"env": env, "statusLine": {"type": "x"}}
    assert applied(once.text, VALUES, once.edits) == once

    twice = applied(once.text, VALUES | {("env", "URL"): "http://moved"}, once.edits)
    assert undone(*once) == undone(*twice) == (text, [])


@given(texts())
def test_undoing_keeps_what_the_user_added_since(text):
    edited, edits = applied(text, VALUES, [])
    edited = with_value(with_value(edited, ["model"], "opus"), ["env", "MINE"], "1")

    before = value_of(text)
    env = (before.get("env") or {}) | {"MINE": "1"}
    assert value_of(undone(edited, edits).text) == before | {"model": "opus", "env": env}
