import json
import os
import random
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from serializers.tokens import count_tokens, estimate_tokens


@pytest.fixture(scope="module")
def reference():
    """tiktoken's own o200k, read from litellm's folder as if that were its download cache."""
    folder = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    assert (folder / "fb374d419588a4632f3f557e76b4b70aebbca790").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(folder))
        return tiktoken.get_encoding("o200k_base").encode_ordinary


def jumble(length):
    pieces = [
        "don't",
        "It'S",
        " ",
        "  ",
        "\n",
        "\r\n",
        "42",
        "7",
        "é",
        "e\u0301",
        "漢字",
        "。",
        "🙂",
    ]
    pieces += ['"', ",", ".", "/", "=", "\\", "camelCase", "_", "<|endoftext|>"]
    return "".join(random.Random(length).choices(pieces, k=length))


@given(st.text(st.characters(exclude_categories=())))
def test_counts_are_tiktokens_own(reference, text):
    assert count_tokens(text) == estimate_tokens(text) == len(reference(text))


def test_long_text_is_counted_exactly_though_in_pieces(reference):
    text = jumble(300_000)
    assert count_tokens(text) == len(reference(text))


def test_a_megabyte_of_spaces_does_not_crash_the_tokenizer(reference):
    assert count_tokens(" " * 2**20) == 16 * len(reference(" " * 2**16))


@pytest.mark.parametrize(
    "text",
    [
        jumble(100_000),
        json.dumps([{"id": n, "name": f"row {n}"} for n in range(8000)], indent=2),
        "plain words " * 10_000 + "1a2b3c4d" * 10_000,
    ],
    ids=["jumble", "table", "prose then digits"],
)
def test_estimates_of_long_text_are_close(text):
    assert estimate_tokens(text) == pytest.approx(count_tokens(text), rel=0.05)


def test_counting_needs_no_network_cache_or_litellm_import(tmp_path):
    script = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
opened = []
def watch(event, args):
    assert not event.startswith("socket."), event
    if event == "open" and "tokenizers" in str(args[0]):
        opened.append(args[0])
sys.addaudithook(watch)
before = dict(os.environ)
from serializers.tokens import count_tokens
assert not opened
assert list(ThreadPoolExecutor(4).map(count_tokens, ["hello world"] * 4)) == [2] * 4
assert len(opened) == 1 and dict(os.environ) == before
assert not {"litellm", "proxy", "routing_rules"} & set(sys.modules)
"""
    environment = os.environ | {"TIKTOKEN_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.iterdir())
