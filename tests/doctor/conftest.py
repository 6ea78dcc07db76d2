import asyncio
import sys
from dataclasses import dataclass
from subprocess import PIPE, STDOUT

import pytest

from tests.support.gateway import running


@dataclass
class Verdict:
    status: int
    output: str

    def on(self, topic):
        """Each finding on the topic, with its fix."""
        findings = self.output.replace("\n         Fix:", " Fix:").splitlines()
        return [" ".join(line.split()) for line in findings if line[9:].startswith(f"{topic}: ")]


@pytest.fixture
async def rig(tmp_path):
    async with running(tmp_path) as rig:
        yield rig


@pytest.fixture
def doctor(rig):
    """Runs the command against `rig`, with nothing of this machine's environment."""

    async def run(*flags, typed="", **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "proxy", "doctor", *map(str, flags)),
            env={
                "HOME": str(rig.folder / "home"),
                "TOKENTHRIFT_UPSTREAM": rig.upstream,
                "TOKENTHRIFT_PORT": rig.url.rpartition(":")[2],
                "TOKENTHRIFT_DATA_DIR": str(rig.data_dir),
                **variables,
            },
            cwd=rig.folder,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
        )
        output, _ = await asyncio.wait_for(process.communicate(typed.encode()), 120)
        assert b"Traceback" not in output, output.decode()
        return Verdict(process.returncode, output.decode())

    return run
