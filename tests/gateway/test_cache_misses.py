import pytest

from tests.support.agent import DESIGN, TOOLS, Agent, pin, rules
from tests.support.gateway import HAIKU, OPUS
from tests.support.simulated_api import SHORT, text, words

PLAIN = {"ttl": "client", "markers": False, "keepalive": {"enabled": False}}


@pytest.fixture
async def agent(start):
    """Three turns into a conversation, with no thinking to be invalidated."""
    rig = await start(rules("lossless", cache=PLAIN))
    agent = Agent(rig, marker=SHORT, system=[text(3000), text(3000, word="b")])
    for _ in range(3):
        await agent.say(DESIGN, words(3000))
        del agent.messages[-1]["content"][0]
    return agent


async def miss_of(agent, *texts, **options):
    before = agent.prompt_tokens
    await agent.say(DESIGN, *texts, **options)
    miss = agent.record.miss
    assert miss.tokens == pytest.approx(before - agent.read, rel=0.02)
    write_less_read = 4.8e-6 if agent.call.model == OPUS else 0.115e-6
    assert miss.usd == pytest.approx(miss.tokens * write_less_read, rel=0.02)
    return miss.cause, miss.where


async def test_a_hit_is_predicted_and_is_no_miss(agent):
    assert [record.miss for record in agent.rig.records] == [None] * 3
    assert all(r.predicted_cache_read == r.usage.cache_read for r in agent.rig.records)


async def test_expired(agent):
    await agent.rig.idle(600)
    assert await miss_of(agent) == ("expired", "after 10 min")
    assert agent.record.predicted_cache_read == 0


async def test_model_changed(agent):
    assert await miss_of(agent, headers=pin("haiku")) == ("model_changed", f"{OPUS} to {HAIKU}")


async def test_tools_changed(agent):
    agent.fields["tools"] = TOOLS[::-1]
    assert await miss_of(agent) == ("tools_changed", "tools")


async def test_system_changed(agent):
    agent.fields["system"][1] = text(3000, word="c")
    assert await miss_of(agent) == ("system_changed", "system[1]")


async def test_history_changed(agent):
    agent.messages[2]["content"][1]["text"] = words(3000, "d")
    assert await miss_of(agent) == ("history_changed", "messages[2]")


async def test_effort_changed(agent):
    agent.fields["output_config"] = {"effort": "max"}
    assert (await miss_of(agent))[0] == "settings_changed"


async def test_betas_changed(agent):
    beta = {"anthropic-beta": "effort-2025-11-24"}
    assert await miss_of(agent, headers=beta) == ("settings_changed", "anthropic-beta")


async def test_out_of_lookback(agent):
    assert (await miss_of(agent, *["Note."] * 25))[0] == "out_of_lookback"


async def test_a_wrong_prediction_is_unexplained_and_is_exported(agent):
    before = await agent.rig.metric("cache_prediction_error_tokens_total")
    agent.rig.simulator.reset_cache()
    assert (await miss_of(agent))[0] == "unexplained"
    assert agent.record.predicted_cache_read > 15_000
    assert (
        await agent.rig.metric("cache_prediction_error_tokens_total") - before
        == agent.record.predicted_cache_read
    )
    assert agent.record.baseline_usd == agent.record.actual_usd
