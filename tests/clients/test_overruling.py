"""A person at real, interactive Claude Code overrules routing from where they type."""

import json

from proxy.simulator import Reply
from tests.clients.test_claude_code import claude
from tests.support.agent import CHORE, LOOKUP, rules
from tests.support.gateway import HAIKU, OPUS, SONNET, running
from tests.support.sandbox import sandboxed
from tests.support.terminal import at_a_terminal

RULES = rules(
    routing={"weigh_cache": False},
    rules=[{"name": "typos", "when": {"prompt": "typo"}, "tier": "opus", "effort": "low"}],
)
SHIFT_TAB = "\x1b[Z"


def respond(request):
    is_title = request.option("output_config", "format")
    return Reply('{"title": "Shop"}') if is_title else Reply("It is done.", thinking_tokens=50)


@sandboxed
async def test_tags_corrections_effort_and_plan_mode(tmp_path):
    async with running(tmp_path, RULES, responder=respond) as rig:

        def turns():
            return [record for record in rig.records if record.role == "main"]

        async with at_a_terminal(claude(tmp_path, rig.url, True)) as terminal:

            async def say(line):
                count = len(turns())
                await terminal.enter(line)
                await terminal.wait_for(lambda: len(turns()) > count)
                return turns()[-1].model, turns()[-1].rule, turns()[-1].effort

            async def switch_mode_until(shown):
                for _ in range(6):
                    start = len(terminal.text)
                    terminal.press(SHIFT_TAB)
                    await terminal.wait_for(lambda n=start: len(terminal.text) > n)
                    if shown in terminal.text[start:]:
                        return
                raise AssertionError(terminal.text[-500:])

            await terminal.wait_for(lambda: "automode" in terminal.text)
            assert await say(LOOKUP) == (HAIKU, "class:lookup", "")
            assert await say("are you sure?") == (OPUS, "correction", "")
            assert await say("Fix the typo in the README") == (OPUS, "typos", "low")
            assert await say(f"{CHORE} +sonnet") == (SONNET, "override", "")
            await switch_mode_until("plan")
            assert await say(LOOKUP) == (OPUS, "plan-mode", "")
            assert await say(CHORE) == (OPUS, "plan-mode", "")
            await switch_mode_until("auto")
            assert await say(LOOKUP) == (HAIKU, "class:lookup", "")
            assert await say(f"ultrathink {CHORE}") == (OPUS, "more-thought", "")
            assert await say(CHORE) == (HAIKU, "class:chore", "")

    sent = json.loads(rig.simulator.calls[-1].body)["messages"]
    levels = [message["output_config"]["effort"] for message in sent if "output_config" in message]
    assert (levels[:3], rig.refusals) == (["medium", "low", "medium"], [])
