"""Writes the files that test_released_data.py opens. Run it from a checkout of the release:

PYTHONPATH=. python /path/to/write_data_folder.py /path/to/release-1
"""

import asyncio
import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests.support.agent import CLAUDE_CODE, CODE, DESIGN, LOOKUP, Agent, table
from tests.support.captures import on
from tests.support.gateway import running
from tests.support.simulated_api import SHORT, words


async def half_done(rig):
    """Three conversations, each in a tool loop: one trimmed, one re-encoded and one routed."""
    trimmed = Agent(rig, marker=SHORT, headers=CLAUDE_CODE | {"x-session-id": "trimmed"})
    await trimmed.say(DESIGN, calls="Bash")
    for name in "abcd":
        await trimmed.give(f"{name}\n{words(3000)}", calls="Bash" if name != "d" else None)
    rig.clock.now += 7200
    await trimmed.say(DESIGN, calls="Bash")
    encoded = Agent(rig, size=6000)
    await encoded.say(CODE, calls="list_orders")
    await encoded.give(table(), calls="list_orders")
    routed = Agent(rig, size=9000, marker=SHORT)
    await routed.say(LOOKUP, calls="Read")
    return {"trimmed": trimmed, "encoded": encoded, "routed": routed}


async def main(folder, out):
    async with running(folder, "aggressive") as rig:
        agents = await half_done(rig)
        await rig.stop()
        facts = {
            "now": rig.clock.now,
            "report": json.loads((await on(rig, "report", "--json")).stdout),
            "calls": [
                (call.time, call.headers.get("anthropic-beta", ""), call.body.decode())
                for call in rig.simulator.calls
            ],
            "agents": {
                name: {
                    "options": {"marker": agent.marker, "headers": agent.headers, **agent.fields},
                    "messages": agent.messages,
                    "sent": agent.sent,
                    "tokens": agent.prompt_tokens,
                    "conversation": agent.record.conversation,
                }
                for name, agent in agents.items()
            },
        }
    out.mkdir(exist_ok=True)
    (out / "facts.json.gz").write_bytes(gzip.compress(json.dumps(facts).encode()))
    for path in rig.data_dir.glob("*.db"):
        (out / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), Path(sys.argv[1])))
