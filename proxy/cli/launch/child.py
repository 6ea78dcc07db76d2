"""Running the user's command, and passing signals on to it."""

import asyncio
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP")


async def run_child(program: str, command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Runs the command, and returns its exit status as a shell gives it."""
    # From here on, none of these signals ends this process.
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int) -> None:
        if started:
            started[0].send_signal(number)
        else:
            early.append(number)

    # The terminal sends these to the child too. Were they ignored, the child would inherit that.
    _handle(_FROM_THE_TERMINAL, lambda number: None)
    _handle(_PASSED_ON, pass_on)
    # Descriptors that the shell opened, as for `<(...)`, are the child's.
    started.append(
        subprocess.Popen(command, executable=program, env=environment, close_fds=False)  # noqa: ASYNC220
    )
    for number in early:
        pass_on(number)
    status = await asyncio.to_thread(started[0].wait)
    return status if status >= 0 else 128 - status


def _handle(names: Sequence[str], handler: Callable[[int], None]) -> None:
    for name in names:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, lambda received, _frame: handler(received))
