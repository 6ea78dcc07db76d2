import pytest

from tests.support.agent import LOOKUP, Agent
from tests.support.gateway import HAIKU, OPUS, SONNET, until


def sending_lookups_to(tier):
    return f"version: 1\nrouting: {{weigh_cache: false}}\nclasses:\n  lookup: {tier}\n"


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
