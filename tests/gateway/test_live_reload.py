import asyncio
import sys

import pytest

from proxy.server.live_rules import LiveRules
from tests.support.agent import LOOKUP, Agent
from tests.support.gateway import HAIKU, OPUS, SONNET, until


def sending_lookups_to(tier):
    return f"version: 1\nrouting: {{weigh_cache: false}}\nclasses:\n  lookup: {tier}\n"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("proxy.server.live_rules.POLL_SECONDS", 0.005)


@pytest.fixture
async def rig(start):
    return await start(sending_lookups_to("sonnet"))


async def model_for_a_lookup(rig):
    return (await Agent(rig).say(LOOKUP)).model


async def test_an_edit_takes_effect_and_the_ledger_names_the_revision(rig):
    assert await model_for_a_lookup(rig) == SONNET
    await rig.edit_rules(sending_lookups_to("opus"))
    assert await model_for_a_lookup(rig) == OPUS
    assert len({record.rules_revision for record in rig.records}) == 2


async def test_a_bad_edit_keeps_the_old_rules_and_names_the_file_line_and_fix(rig, caplog):
    rig.rules_file.write_text(sending_lookups_to("hiaku"))
    await until(lambda: "did you mean 'haiku'" in caplog.text)
    assert f"{rig.rules_file}, line 4" in caplog.text
    assert await model_for_a_lookup(rig) == SONNET
    await rig.edit_rules(sending_lookups_to("haiku"))
    assert await model_for_a_lookup(rig) == HAIKU


async def test_a_file_that_is_removed_and_put_back_is_still_watched(rig, caplog):
    rig.rules_file.unlink()
    await until(lambda: "keeping the rules in force" in caplog.text)
    assert await model_for_a_lookup(rig) == SONNET
    await rig.edit_rules(sending_lookups_to("haiku"))
    assert await model_for_a_lookup(rig) == HAIKU


async def test_an_edit_to_the_file_that_is_extended_takes_effect(rig):
    parent = rig.folder / "team.yaml"
    parent.write_text(sending_lookups_to("opus"))
    await rig.edit_rules("version: 1\nextends: team.yaml\n")
    before = rig.server.rules().revision
    parent.write_text(sending_lookups_to("haiku"))
    await until(lambda: rig.server.rules().revision != before)
    assert await model_for_a_lookup(rig) == HAIKU


WHOLE = sending_lookups_to("opus") + "holdout: 0.25\n"
START, REST = WHOLE[:-2], WHOLE[-2:]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who is writing")


async def in_two_writes(path, pause):
    path.write_text(START)
    await pause()
    with path.open("a") as file:
        file.write(REST)


async def emptied_first(path, pause):
    path.write_text("")
    await pause()
    await in_two_writes(path, pause)


async def moved_aside_first(path, pause):
    path.rename(path.with_suffix(".bak"))
    await pause()
    await in_two_writes(path, pause)


async def renamed_into_place(path, pause):
    await in_two_writes(path.with_suffix(".new"), pause)
    path.with_suffix(".new").rename(path)


async def with_a_new_parent(path, pause):
    path.write_text("version: 1\nextends: team.yaml\n")
    await in_two_writes(path.with_name("team.yaml"), pause)


@pytest.mark.parametrize(
    "save", [in_two_writes, emptied_first, moved_aside_first, renamed_into_place, with_a_new_parent]
)
async def test_only_the_finished_file_is_loaded(rig, caplog, save):
    await save(rig.rules_file, lambda: asyncio.sleep(0.1))
    assert rig.server.rules().rules.holdout == 0
    await until(lambda: rig.server.rules().rules.holdout)
    assert rig.server.rules().rules.holdout == 0.25
    assert "keeping the rules in force" not in caplog.text


@on_linux
async def test_a_writer_that_pauses_for_long_is_waited_for_also_at_the_start(rig, monkeypatch):
    monkeypatch.setattr("proxy.server.live_rules.SETTLE_SECONDS", 0)
    with rig.rules_file.open("w", buffering=1) as file:
        print(START, end="", file=file, flush=True)
        starting = asyncio.create_task(asyncio.to_thread(LiveRules, str(rig.rules_file)))
        await asyncio.sleep(0.3)
        assert rig.server.rules().rules.holdout == 0
        file.write(REST)
    assert (await starting)().rules.holdout == 0.25
    await until(lambda: rig.server.rules().rules.holdout == 0.25)


@on_linux
async def test_a_writer_that_never_closes_the_file_only_delays_the_edit(rig, monkeypatch):
    monkeypatch.setattr("proxy.server.live_rules._LONGEST_SAVE_SECONDS", 0.1)
    with rig.rules_file.open("w", buffering=1) as file:
        file.write(WHOLE)
        await until(lambda: rig.server.rules().rules.holdout == 0.25)
