"""Live conversations depend on these bytes. Never edit a case: add an encoder version instead."""

import hashlib
import json

import pytest

from serializers import reencode

LEGEND = "JSON shown as TOON: key[N]{a,b}: heads N rows of comma-separated values.\n"

JSON_1 = [
    ('\r\n{ "b" : [ 1 ,\t2 ] ,\n "a" : " x  y " }\n', '{"b":[1,2],"a":" x  y "}'),
    (
        "[1.10, 1.0, -0, 1E+2, 1e400, 123456789012345678901234567890]",
        "[1.10,1.0,-0,1E+2,1e400,123456789012345678901234567890]",
    ),
    ('{"a": 1, "a": 2, "": {}}', '{"a":1,"a":2,"":{}}'),
    (r'["caf\u00E9 \u6f22 \ud83d\ude42", "a\/b", "\u0026"]', '["café 漢 🙂","a/b","&"]'),
    (r'["\\u00e9", "\\\u00e9", "\\/", "a\" b"]', r'["\\u00e9","\\é","\\/","a\" b"]'),
    (r'["\u0022\u005c\u000a\n", "\ud800 \udc00"]', r'["\u0022\u005c\u000a\n","\ud800 \udc00"]'),
    (r'["\u003cb\u003e", "\u202e\udb40\udc41"]', r'["\u003cb\u003e","\u202e\udb40\udc41"]'),
    ('[ "\ud800", "\u00a0\u2028" ]', '["\ud800","\u00a0\u2028"]'),
]

TOON_1 = [
    (
        '[{"id": 1, "price": 1.10, "n": null}, {"id": -0, "price": 2E3, "n": true}]',
        "[2]{id,price,n}:\n  1,1.10,null\n  -0,2E3,true",
    ),
    (
        r'{"s": ["7", "true", "", "a,b", " pad", "-x", "q\"\n", "caf\u00e9", "two words"]}',
        r's[9]: "7","true","","a,b"," pad","-x","q\"\n",café,two words',
    ),
    (
        '{"rows": [{"at": {"x": 1, "y": 2}, "k": "a"}, {"at": {"x": 3, "y": 4}, "k": "b"}]}',
        "rows[2]{at{x,y},k}:\n  1,2,a\n  3,4,b",
    ),
    ('{"eu": {"up": 1}, "us west": {"up": 0}}', '[2:]{up}:\n  eu: 1\n  "us west": 0'),
    (
        '{"mixed": [1, {"a": [], "b": {}}, [2]], "o": {"p": "q"}}',
        "mixed[3]:\n  - 1\n  - a: []\n    b:\n  - [1]: 2\no:\n  p: q",
    ),
]


@pytest.mark.parametrize(("text", "expected"), JSON_1, ids=range(len(JSON_1)))
def test_json_1(text, expected):
    assert reencode(text, "json/1") == expected


def test_json_1_unescapes_a_fixed_set_of_characters():
    points = [*range(0x10000), *range(0x1B000, 0x20000), *range(0xDFF00, 0xE0200), 0x10FFFF]
    output = reencode(json.dumps([chr(point) for point in points]), "json/1")
    assert hashlib.sha256(output.encode()).hexdigest()[:16] == "0ed77ac8946bfe43"


@pytest.mark.parametrize(("text", "expected"), TOON_1, ids=range(len(TOON_1)))
def test_toon_1(text, expected):
    assert reencode(text, "toon/1") == LEGEND + expected


@pytest.mark.parametrize("encoder", ["", "json", "json/2", "yaml/1"])
def test_an_unknown_encoder_gives_nothing(encoder):
    assert reencode("[1, 2]", encoder) is None
