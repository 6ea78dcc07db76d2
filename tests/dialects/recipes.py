"""What the tests of real clients share. They set a client up from the docs themselves."""

import re
from itertools import pairwise

from tests.support.outside import ROOT


def recipe(heading, language, url, index=0):
    """A code block from a section of docs/clients.md, pointed at the gateway under test."""
    page = (ROOT / "docs" / "clients.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    return blocks[index].replace("http://127.0.0.1:8787", url)


def assert_reads_the_cache(calls, *, whole_history=True):
    """Every call of a conversation succeeded, and each after the first read what came before."""
    assert len(calls) > 1
    assert [call.error for call in calls] == [None] * len(calls)
    for earlier, later in pairwise(calls):
        cached = (
            earlier.usage["cache_read_input_tokens"] + earlier.usage["cache_creation_input_tokens"]
        )
        assert later.usage["cache_read_input_tokens"] > 0
        if whole_history:
            assert later.usage["cache_read_input_tokens"] == cached
            assert earlier.usage["input_tokens"] == 0


def blocks_of(body, kind):
    return [
        block
        for message in body["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == kind
    ]
