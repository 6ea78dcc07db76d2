"""Interactive Claude Code in a pseudo-terminal."""

import asyncio
import fcntl
import json
import os
import pty
import re
import struct
import termios
from contextlib import asynccontextmanager, suppress

from tests.support.sandbox import DUMMY_KEY

_ESCAPES = re.compile(rb"\x1b[\[\]][0-9;?<>=]*[A-Za-z]?")
_QUIET_SECONDS = 0.4


class Terminal:
    def __init__(self, screen):
        self._screen = screen
        self._output = bytearray()

    def read(self):
        self._output += os.read(self._screen, 2**16)

    @property
    def text(self):
        """All that was drawn, without spaces, which the client draws as cursor movements."""
        return re.sub(r"\s", "", _ESCAPES.sub(b"", self._output).decode(errors="replace"))

    async def wait_for(self, condition, seconds=90):
        """Also waits until nothing more is drawn, so that the client is ready for keys."""
        try:
            async with asyncio.timeout(seconds):
                drawn = -1
                while not condition() or drawn != len(self._output):
                    drawn = len(self._output)
                    await asyncio.sleep(_QUIET_SECONDS)
        except TimeoutError:
            raise AssertionError(f"timed out; the screen ends with {self.text[-1500:]}") from None

    def press(self, keys):
        os.write(self._screen, keys.encode())

    async def enter(self, line):
        # Enter within a burst of keys would count as part of a paste.
        start = len(self.text)
        self.press(line)
        await self.wait_for(lambda: re.sub(r"\s", "", line)[-5:] in self.text[start:])
        self.press("\r")


@asynccontextmanager
async def at_a_terminal(agent, *arguments):
    first_run_answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [DUMMY_KEY]},
        "projects": {str(agent.project): {"hasTrustDialogAccepted": True}},
    }
    (agent.home / ".claude.json").write_text(json.dumps(first_run_answers))
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    terminal, loop = Terminal(screen), asyncio.get_running_loop()
    loop.add_reader(screen, terminal.read)
    process = await asyncio.create_subprocess_exec(
        agent.program,
        *arguments,
        cwd=agent.project,
        env=agent.environment | {"TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), device),
    )
    try:
        yield terminal
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        loop.remove_reader(screen)
        os.close(screen)
        os.close(device)
