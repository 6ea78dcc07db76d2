import asyncio
import logging
import threading

from proxy.simulator import Fault
from tests.support.agent import DESIGN, LOOKUP, Agent, rules, table
from tests.support.gateway import OPUS

KEY = "sk-ant-api-zebrakey"


async def busy_morning(rig):
    headers = {"x-api-key": KEY, "authorization": f"Bearer {KEY}", "x-tokenthrift-session": "zebra"}
    agent = Agent(rig, headers=headers)
    agent.fields["system"].append({"type": "text", "text": "You work for Zebra Ltd."})
    await agent.say(f"{LOOKUP} In zebra.py.", calls="list_orders", arguments={"q": "zebra"})
    rig.simulator.fail_next(Fault(status=400, message="cannot read zebra"))
    await agent.give(table().replace("Town", "Zebra"))
    await agent.say(f"{DESIGN} For zebras.", calls="list_orders")
    await agent.give(table().replace("Town", "Zebra"))
    await rig.idle(1000)


def stored(rig):
    return b"".join(path.read_bytes() for path in rig.data_dir.rglob("*") if path.is_file()).lower()


async def test_no_credential_or_prompt_text_reaches_a_disk_a_log_or_a_metric(start, caplog):
    caplog.set_level(logging.DEBUG)
    rig = await start(rules(cache={"ttl": "client", "keepalive": {"policy": "fixed"}}))
    await busy_morning(rig)
    assert rig.keepalives
    metrics = (await rig.get("/metrics")).raw
    for place in (stored(rig), metrics, caplog.text.encode(), repr(rig.records).encode()):
        assert place and b"zebra" not in place.lower()


async def test_capture_keeps_prompts_but_no_credential(rig):
    await rig.restart("balanced", capture=True)
    await busy_morning(rig)
    await rig.stop()
    assert b"zebra ltd" in stored(rig)
    assert KEY.encode() not in stored(rig)


async def test_what_one_tenant_teaches_does_not_reach_another(lossless):
    def one_shot(number, key):
        return Agent(lossless, headers={"x-api-key": key}, size=3000 + 3 * number)

    for number in range(30):
        await one_shot(number, "first").say(DESIGN)
    first, second = one_shot(30, "first"), one_shot(30, "second")
    await first.say(DESIGN)
    await second.say(DESIGN)
    assert (first.written, second.written > 0) == (0, True)


async def test_threads_and_series_level_off_under_ever_new_sessions(rig):
    async def visit(number):
        names = ("x-api-key", "x-tokenthrift-session", "x-tokenthrift-project", "user-agent")
        messages = [{"role": "user", "content": f"{DESIGN} {number}"}]
        model = OPUS if number % 2 else f"model-{number}"
        body = {"model": model, "max_tokens": 100, "messages": messages}
        await rig.post(body, dict.fromkeys(names, f"visitor-{number}"))

    sizes = []
    for first in (0, 300):
        for batch in range(first, first + 300, 20):
            await asyncio.gather(*map(visit, range(batch, batch + 20)))
        series = (await rig.get("/metrics")).raw.count(b"\n")
        sizes.append((series, threading.active_count()))
    assert len(rig.records) == 600
    assert sizes[1] == sizes[0]
    assert len(asyncio.all_tasks()) < 100
