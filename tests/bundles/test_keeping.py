import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.recordings.capture.format import Part
from proxy.recordings.capture.parts import Packer, Parts
from proxy.server.app import Settings, serving
from proxy.simulator import Reply
from tests.support.agent import CODE, LOOKUP, Agent, rules
from tests.support.captures import cli, exported, on, verdict
from tests.support.gateway import until

DAY = 86_400


def files(rig):
    return sorted((rig.data_dir / "captures").iterdir())


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    texts=st.lists(st.text(st.characters(), max_size=120), min_size=1, max_size=4),
    indent=st.sampled_from([None, 1]),
)
def test_a_body_comes_back_byte_for_byte(texts, indent):
    messages = [{"role": "user", "content": text} for text in texts]
    request = {"system": texts[0], "messages": messages, "tools": [], "n": 10**30}
    body, file, parts = json.dumps(request, indent=indent).encode(), io.BytesIO(), Parts()

    packed = Packer(file.write).body(body)
    for line in map(json.loads, file.getvalue().splitlines()):
        parts.add(Part(line["number"], line["pieces"]))

    assert parts.body(packed) == body


async def test_a_block_is_stored_once_wherever_the_markers_go(rig):
    asked, answered = "Find the limit. " * 20, "It is in the settings. " * 20
    agent = Agent(rig, marker={"type": "ephemeral"}, stream=True)
    await agent.say(asked, reply=Reply(answered))
    await agent.say(CODE)
    await agent.say(LOOKUP)
    await rig.stop()

    [kept] = (path.read_text() for path in files(rig))

    assert (kept.count(asked), kept.count(answered)) == (1, 1)


async def test_no_credential_is_written_even_if_the_model_or_a_rule_repeats_it(rig):
    key = "sk-ant-api03-only-a-test"
    rule = {"when": {"header": {"x-api-key": [key]}}, "tier": "opus"}
    await rig.restart(rules(rules=[rule]), capture=True)
    agent = Agent(rig, headers={"x-api-key": key}, stream=True)
    await agent.say(f"KEY={key}", reply=Reply(f"Your key is {key}."))

    bundle = await exported(rig, agent.record.conversation)

    assert not any(key in path.read_text() for path in (bundle, *files(rig)))
    assert bundle.stat().st_mode & 0o777 == 0o600
    assert "credential" in (await verdict(bundle))["notes"][0]


async def test_two_gateways_share_a_folder_and_a_conversation(rig):
    agent, first = Agent(rig), rig.server
    settings = Settings(rig.upstream, rig.data_dir, capture=True)
    async with serving(settings, rig.clock, rig.records.append) as second:
        for rig.server in (first, second, first):
            await agent.say(CODE)

    found = await verdict(await exported(rig, agent.record.conversation))

    assert (len(files(rig)), found["matched"]) == (2, 3)


@pytest.mark.parametrize("later", [{"capture": True, "capture_days": 30}, {}])
async def test_the_gateway_deletes_what_has_expired_even_with_capture_off(rig, later):
    await rig.restart("balanced", capture=True, capture_days=2)
    await Agent(rig).say(CODE)
    rig.clock.now += 2 * DAY
    await Agent(rig).say(LOOKUP)
    await rig.stop()
    _, newer = files(rig)

    rig.clock.now += DAY
    await rig.restart("balanced", **later)

    await until(lambda: files(rig) == [newer])


@pytest.mark.parametrize("command", ["export", "handoff", "recall"])
async def test_with_capture_off_each_command_says_how_to_turn_it_on(tmp_path, command):
    result = await cli(command, "abc", "--data-dir", tmp_path)

    assert result.exit_code == 1 and "tokenthrift serve --capture" in result.output


async def test_a_command_deletes_what_expired_while_no_gateway_ran(rig):
    rig.clock.now -= 16 * DAY
    await Agent(rig).say("Feed the zebras.")
    rig.clock.now += 16 * DAY
    await Agent(rig).say("Feed the lions.")
    await rig.stop()

    found = json.loads((await on(rig, "recall", "feed", "--json")).stdout)

    assert [match["excerpts"][0]["text"] for match in found] == ["Feed the lions."]
    assert len(files(rig)) == 1
