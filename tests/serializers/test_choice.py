import json

import pytest
import toon_format
from hypothesis import given
from hypothesis import strategies as st

from serializers import Policy, choose, looks_like_json, reencode
from serializers.choice import MAX_CHARACTERS
from serializers.tokens import count_tokens
from tests.support.outside import shared_data

EXACTLY = {
    "object_pairs_hook": lambda pairs: {"pairs": pairs},
    "parse_int": lambda spelling: {"number": spelling},
    "parse_float": lambda spelling: {"number": spelling},
}


def decoded(text, format="json"):
    if format == "toon":
        return toon_format.loads(text.partition("\n")[2], **EXACTLY)
    return json.loads(text, **EXACTLY)


def rows(count):
    return [{"order_id": n, "status": "shipped", "is_gift": False} for n in range(count)]


def table_with(last_row):
    return json.dumps(rows(20), indent=2)[:-1] + f", {last_row}]"


def with_status(value):
    return table_with(f'{{"order_id": 0, "status": {value}, "is_gift": true}}')


awkward = st.text('ab1 ,:"\\/\n\t-#[]{}u<\u00e9\u2028\x85\ufeff\uffff\ud800\udc00🙂', max_size=5)
strings = st.builds(
    json.dumps,
    st.text(max_size=8) | awkward | st.sampled_from(["1", "1.0", "null", "true", "05", ""]),
    ensure_ascii=st.booleans(),
)
numbers = st.from_regex(
    r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,3})?", fullmatch=True
)
scalars = strings | numbers | st.sampled_from(["null", "true", "false"])


def array(items):
    return "[ " + " ,\r\n\t".join(items) + " ]"


def record(pairs):
    return "{\n  " + ",\n  ".join(f"{key} : {value}" for key, value in pairs) + "\n}"


def containers(values):
    objects = st.lists(st.tuples(strings, values), max_size=4).map(record)
    return st.lists(values, max_size=4).map(array) | objects


documents = containers(st.recursive(scalars, containers, max_leaves=8))
tables = st.lists(st.tuples(scalars, scalars), min_size=5, max_size=8).map(
    lambda cells: array(record([('"first_name"', a), ('"last_name"', b)]) for a, b in cells)
)


@given(documents | tables, st.sampled_from(["auto", "json", "toon"]))
def test_whatever_is_chosen_is_shorter_repeatable_and_the_same_data(text, format):
    assert looks_like_json(text)
    encoding = choose(text, Policy(format))
    if encoding is None:
        assert count_tokens(reencode(text, "json/1")) >= count_tokens(text)
        return
    assert decoded(encoding.text, encoding.format) == decoded(text)
    assert reencode(text, encoding.encoder) == encoding.text
    assert encoding.tokens_before == count_tokens(text)
    assert encoding.tokens_after == count_tokens(encoding.text) < encoding.tokens_before


@given(documents)
def test_compact_json_holds_any_document_and_is_stable(text):
    compact = reencode(text, "json/1")
    assert decoded(compact) == decoded(text)
    assert reencode(compact, "json/1") == compact


@pytest.mark.parametrize(
    ("data", "policy", "expected"),
    [
        (rows(20), Policy(), "toon"),
        ({"page": {"orders": rows(20)}}, Policy(), "toon"),
        ({f"k{n}": row for n, row in enumerate(rows(20))}, Policy(), "toon"),
        (rows(20), Policy(toon_min_rows=20), "toon"),
        (rows(20), Policy(toon_min_rows=21), "json"),
        (rows(20), Policy(toon_min_saving=0.9), "json"),
        (rows(20), Policy("json"), "json"),
        (rows(20), Policy("toon", toon_min_rows=21, toon_min_saving=0.9), "toon"),
        ([row | {"tags": ["a"]} for row in rows(20)], Policy(), "json"),
        ([{"a": n} for n in range(5)], Policy(), "json"),  # the legend costs more than it saves
        ({"a": 1}, Policy("toon"), "json"),
    ],
)
def test_toon_is_for_tables_on_which_it_wins(data, policy, expected):
    assert choose(json.dumps(data, indent=2), policy).format == expected


@pytest.mark.parametrize("value", ["1.10", "10.0", "-0", "1e-400", "9" * 30, '"1.10"', '"null"'])
def test_toon_keeps_spellings_and_types(value):
    encoding = choose(with_status(value), Policy())
    assert encoding.format == "toon"
    assert encoding.text.endswith(f"\n  0,{value},true")


@pytest.mark.parametrize(
    "text",
    [
        table_with('{"status": "lost", "order_id": 0, "is_gift": true}'),
        table_with('{"order_id": 0, "order_id": 1, "status": "lost", "is_gift": true}'),
        with_status("1e400"),
        with_status(r'"\ud800"'),
        with_status('"\uffff12"'),
        with_status(r'"\u003c/result\u003e"'),
        with_status(r'"a\u200bb"'),
    ],
    ids=["key order", "duplicate key", "huge", "surrogate", "noncharacter", "markup", "invisible"],
)
def test_what_toon_would_alter_becomes_compact_json(text):
    encoding = choose(text, Policy("toon"))
    assert encoding.format == "json"
    assert decoded(encoding.text) == decoded(text)


@pytest.mark.parametrize("odd", [{"": {"a": 1}, "a": 2}, [{"a": {}}], [[], [[]], {}]])
def test_empty_keys_and_objects_survive(odd):
    text = json.dumps({"orders": rows(20), "odd": odd})
    encoding = choose(text, Policy())
    assert decoded(encoding.text, encoding.format) == decoded(text)


def test_no_record_goes_missing_among_long_descriptions():
    text = json.dumps([{"id": n, "description": f"Part {n} fits. " * 62} for n in range(5)])
    encoding = choose(text, Policy())
    assert decoded(encoding.text, encoding.format) == decoded(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " " * 200,
        "42",
        '"a  string"',
        '{"already":"compact"}',
        "src/a.py:1:x = [ 1, 2 ]\nsrc/b.py:9:y = { }",
        "total 8\n-rw-r--r--  1 me me  120 a.json",
        '     1\t{\n     2\t  "name": "app"\n     3\t}',
        '{"a": 1}\n{"a": 2}',
        '{"a": 1, }',
        '{"a": [1, 2',
        "[ NaN, 1 ]",
        '[ "raw\nnewline" ]',
        "[ " * 65 + "] " * 65,
        "[ " * 50_000 + "] " * 50_000,
        "[" + " " * MAX_CHARACTERS + "]",
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_everything_else_is_left_as_it_is(text):
    assert choose(text, Policy("toon")) is None


def test_the_deepest_nesting_allowed_works_in_both_formats():
    text = '{"a": [' * 32 + '"[[[["' + "]}" * 32
    assert decoded(reencode(text, "json/1")) == decoded(text)
    assert decoded(reencode(text, "toon/1"), "toon") == decoded(text)


def test_long_padding_does_not_hide_json():
    assert choose("\n" * 500 + "[1, 2]" + " " * 500, Policy()).text == "[1,2]"


def test_recorded_payloads_lose_17_percent_of_their_tokens_and_no_data():
    before = saved = 0
    for path in shared_data("corpus/payloads").glob("*.json"):
        text = path.read_bytes().decode()
        before += count_tokens(text)
        if encoding := choose(text, Policy()):
            assert decoded(encoding.text, encoding.format) == decoded(text), path.name
            saved += count_tokens(text) - count_tokens(encoding.text)
    assert saved / before >= 0.17
