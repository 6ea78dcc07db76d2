import asyncio
import os
import sys
from pathlib import Path

from proxy.simulator import Reply

SCRIPT = Path(__file__).parents[2] / "examples" / "fresh_loop.py"
TASK = "Make the check pass without touching the vendored code."


def uses(name, **arguments):
    return Reply([{"type": "tool_use", "name": name, "input": arguments}])


async def test_the_loop_resets_on_advice_and_resumes_from_the_handoff(rig, tmp_path):
    todos = [{"content": "Create done.txt", "status": "in_progress"}]
    rig.simulator.script(
        uses("TodoWrite", todos=todos),
        *[uses("check")] * 6,
        uses("write", path="done.txt", content="yes"),
        Reply("Finished."),
    )
    (project := tmp_path / "project").mkdir()
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "ANTHROPIC_API_KEY": "sk-test-key",
        "TOKENTHRIFT_DATA_DIR": str(rig.data_dir),
    }

    process = await asyncio.create_subprocess_exec(
        *(sys.executable, SCRIPT, TASK, "--check", "cat done.txt", "--gateway", rig.url),
        cwd=project,
        env=environment,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()

    assert process.returncode == 0 and output.count(b"repeated_error") == 1
    assert [len(body["messages"]) for body in rig.sent[-3:]] == [13, 1, 3]
    handoff = (project / "HANDOFF.md").read_text()
    assert rig.sent[-1]["messages"][0]["content"] == handoff
    for carried in (TASK, "In progress: Create done.txt", "(5 times): cat: done.txt"):
        assert carried in handoff
