import json

import pytest
from click.testing import CliRunner

from proxy.cli import main
from serializers.tokens import count_tokens

DATA = [{"city": "Zürich", "reading": n, "is_valid": True} for n in range(20)]
TEXT = json.dumps(DATA, indent=2, ensure_ascii=False)


def encode(content, *options):
    return CliRunner().invoke(main, ["encode", "-", *options], input=content)


def test_formats_stand_side_by_side_with_the_choice_marked(tmp_path):
    (tmp_path / "data.json").write_bytes(TEXT.encode())
    output = CliRunner().invoke(main, ["encode", str(tmp_path / "data.json")]).output
    assert "compact JSON" in output
    assert "TOON (chosen)" in output
    assert f"{count_tokens(TEXT)} tokens" in output


def test_the_counts_are_those_of_what_is_printed():
    result = json.loads(encode(TEXT, "--json").output)
    assert result["chosen"] == "toon"
    for name in ("json", "toon"):
        printed = encode(TEXT, "--print", name).output.removesuffix("\n")
        assert result["tokens"][name] == count_tokens(printed)
    assert encode(TEXT, "--print", "auto").output == encode(TEXT, "--print", "TOON").output


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_are_read_however_they_were_saved(encoding):
    content = f"\n{TEXT}\n\n".replace("\n", "\r\n").encode(encoding)
    assert json.loads(encode(content, "--print", "json").output) == DATA


def test_a_format_that_cannot_hold_the_data_says_so():
    text = '{"a":1,"a":2}'
    result = json.loads(encode(text, "--json").output)
    assert (result["chosen"], result["tokens"]["toon"]) == ("original", None)
    assert "TOON cannot hold this data" in encode(text, "--print", "toon").stderr


def test_the_preview_shows_markup_and_control_characters_as_text():
    output = encode('["[/red]\x9b"]').output
    assert r"[/red]\x9b" in output
    assert "\x9b" not in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n  "a": oops}', "line 2, column 8"),
        (b"", "line 1, column 1"),
        (b"12", "not an object or an array"),
        (b"[NaN]", "NaN is not a JSON number"),
        (b'["caf\xe9"]', "byte 5 is not valid UTF-8"),
        (b'["\xed\xa0\x80"]', "not valid UTF-8"),
        (b"[" * 5000, "more than 64 levels"),
        (b" " * 2_000_001, "limit of 2,000,000 characters"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_bad_input_names_the_cause_and_the_place(content, message):
    result = encode(content)
    assert result.exit_code == 1
    assert message in result.stderr
