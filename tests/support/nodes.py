"""A real `tokenthrift serve` on loopback."""

import asyncio
import os
import re
import sys
from contextlib import suppress
from pathlib import Path


class Node:
    """It keeps its port and its data folder from one start to the next."""

    def __init__(self, folder, upstream, *arguments, database=""):
        self.data_dir, self.log = folder / "data", folder / "log"
        self.url, self.process = "http://127.0.0.1:0", None
        self._arguments = ("--upstream", upstream, "--data-dir", self.data_dir, *arguments)
        self._environment = {"HOME": str(folder), "TOKENTHRIFT_DATABASE": database}
        folder.mkdir(exist_ok=True)

    async def start(self):
        port = self.url.rpartition(":")[2]
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "proxy", "serve", "--port", port, *self._arguments),
                env=self._environment | {"PATH": os.environ["PATH"]},
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )
        first_line = (await asyncio.wait_for(self.process.stdout.readline(), 180)).decode()
        if not first_line:
            raise RuntimeError(self.log.read_text())
        self.url = re.search(r"http://\S+", first_line)[0]

    async def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                self.process.kill()
            await self.process.communicate()

    async def stop(self):
        self.process.terminate()
        return await asyncio.wait_for(self.process.wait(), 90)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
