"""Advice on a shared document and a changing question that sit in one string."""

import random

import pytest

from tests.page.harness import Page
from tests.support.agent import CLAUDE_CODE
from tests.support.gateway import OPUS
from tests.support.team import PASSING

SENTENCE = "the order was late and its parcel came back to a store in May with no note"
ASKED = 8


def document(seed, words=6000):
    return " ".join(random.Random(seed).choices(SENTENCE.split(), k=words))


def question(number):
    return f"What happened to order {number}?"


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


async def ask_all(team, content, headers=lambda n: {}, pause=10):
    rig = team.rig
    for number in range(ASKED):
        messages = [{"role": "user", "content": content(number)}]
        body = {"model": OPUS, "max_tokens": 100, "messages": messages}
        assert (await rig.post(body, headers(number))).status == 200
        rig.clock.now += pause
    return (await team.json("report"))["context"]["unsplit_text"]


@pytest.mark.parametrize(
    "joined",
    [
        lambda n: f"{document(0)}\n\n{question(n)}",
        lambda n: blocks(f"{question(n)}\n\n{document(0)}"),
    ],
)
async def test_one_string_is_pointed_out_and_priced_near_what_splitting_saves(start_team, joined):
    team = await start_team(access=PASSING)
    found = await ask_all(team, joined)
    joined_usd = team.rig.simulator.total_usd
    assert found["requests"] == ASKED - 1

    page = Page((await team.rig.get("/")).raw.decode())
    assert f"would have saved an estimated ${found['estimate_usd']:.2f}" in page.text
    assert "advice-unsplit-text" in page.ids
    for command in (["report"], ["explain", team.rig.records[-1].id]):
        assert "block of its own" in " ".join((await team.cli(*command)).split())
    stored = b"".join(p.read_bytes() for p in team.rig.data_dir.rglob("*") if p.is_file())
    assert document(0)[:40].encode() not in stored

    def marked(number):
        first, second = blocks(document(0), question(number))
        return [first | {"cache_control": {"type": "ephemeral"}}, second]

    assert await ask_all(team, marked, lambda n: {"x-api-key": "sk-other"}) == found
    saved = joined_usd - (team.rig.simulator.total_usd - joined_usd)
    assert 0.8 * saved < found["estimate_usd"] < 1.02 * saved


QUIET = {
    "unrelated": {"content": lambda n: f"Read this. {document(n)} {question(n)}"},
    "already split": {"content": lambda n: blocks(document(0), question(n))},
    "the same each time": {"content": lambda n: document(0)},
    "too little shared": {"content": lambda n: f"{document(0, 200)} {document(n + 1)}"},
    "too far apart": {"pause": 400},
    "other tenants": {"headers": lambda n: {"x-api-key": f"sk-{n}"}},
    "a coding agent": {"headers": lambda n: CLAUDE_CODE},
}


@pytest.mark.parametrize("case", QUIET)
async def test_nothing_is_said_where_splitting_would_not_help(start_team, case):
    team = await start_team(access=PASSING)
    traffic = {"content": lambda n: f"{document(0)} {question(n)}"} | QUIET[case]
    assert await ask_all(team, **traffic) == {"requests": 0, "estimate_usd": 0}
    assert b"advice-unsplit-text" not in (await team.rig.get("/")).raw


async def test_following_the_advice_gets_the_document_cached(start_team):
    team = await start_team(access=PASSING)
    await ask_all(team, lambda n: blocks(document(0), question(n)))
    last = team.rig.records[-1].usage
    assert last.cache_read > 0.9 * last.prompt
