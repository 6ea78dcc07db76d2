import json

import anthropic
import pytest

from proxy.simulator import Reply
from tests.dialects.harness import text, tool_use
from tests.dialects.recipes import assert_reads_the_cache, blocks_of
from tests.support.gateway import OPUS, SONNET, running

SYSTEM = " ".join(f"Rule {number}: check the order before a refund." for number in range(200))
TOOLS = [{"name": "orders", "description": "Lists orders.", "input_schema": {"type": "object"}}]
ORDERS = json.dumps([{"id": n, "status": "paid", "total": n * 3} for n in range(40)], indent=2)


async def finish_turn(messages_api, history):
    while True:
        async with messages_api.stream(
            model=OPUS,
            max_tokens=4096,
            system=SYSTEM,
            tools=TOOLS,
            thinking={"type": "adaptive", "display": "summarized"},
            messages=history,
        ) as stream:
            reply = await stream.get_final_message()
        history.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            return reply
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": ORDERS} for c in calls]
        history.append({"role": "user", "content": results})


@pytest.mark.parametrize("beta", [False, True], ids=["messages", "beta"])
async def test_the_sdk_finishes_a_streamed_tool_loop_with_signed_thinking(tmp_path, beta):
    async with (
        running(tmp_path) as rig,
        anthropic.AsyncAnthropic(base_url=rig.url, api_key="dummy", max_retries=0) as client,
    ):
        rig.simulator.script(
            Reply([text("Looking."), tool_use("orders"), tool_use("orders", page=2)], "Plan."),
            Reply([tool_use("orders", page=3)], "One more."),
            Reply("It is written.", "Done."),
            Reply("And tested.", "Go on."),
        )
        api = client.beta.messages if beta else client.messages
        history = [{"role": "user", "content": "Write a function that totals the orders"}]
        first = await finish_turn(api, history)
        history.append({"role": "user", "content": "Yes, go on"})
        second = await finish_turn(api, history)

        assert [reply.content[-1].text for reply in (first, second)] == [
            "It is written.",
            "And tested.",
        ]
        assert (second.model, {call.model for call in rig.simulator.calls}) == (OPUS, {SONNET})
        thoughts = blocks_of(rig.sent[-1], "thinking")
        assert [block["thinking"] for block in thoughts] == ["Plan.", "One more.", "Done."]
        assert_reads_the_cache(rig.simulator.calls)
        assert {(record.client, record.outcome) for record in rig.records} == {
            ("anthropic-sdk", "ok")
        }
        assert rig.records[-1].savings["formats"] > 0
        assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)
