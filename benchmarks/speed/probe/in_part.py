"""The `tokenthrift` command without its later stages of work. `in_part.py STAGE ARGUMENTS`"""

import sys
from unittest.mock import patch

from proxy.cli import main
from proxy.gateway import Gateway
from proxy.gateway.context_builder import ContextBuilder
from proxy.prompt.clients import Caller

_read = ContextBuilder.read


async def _read_nothing(builder: ContextBuilder, body: bytes, caller: Caller) -> None:
    """With no prompt, a request is booked and sent as it came."""


async def _read_and_forget(builder: ContextBuilder, body: bytes, caller: Caller) -> None:
    await _read(builder, body, caller)


_STAGES = {
    "relaying": patch.object(Gateway, "send", Gateway._pass_through),
    "booking": patch.object(ContextBuilder, "read", _read_nothing),
    "reading": patch.object(ContextBuilder, "read", _read_and_forget),
}

if __name__ == "__main__":
    with _STAGES[sys.argv.pop(1)]:
        main()
