"""Sends the scripted requests over HTTP, and tells the simulator what to answer."""

import aiohttp
import msgspec

from proxy.cli.demo.script import DemoRequest
from proxy.exact import Json
from proxy.recordings.capture.replies import whole_reply
from proxy.simulator import Simulator

_OVERLOADED = 529
_ATTEMPTS = 3
_MARKER = {"cache_control": {"type": "ephemeral"}}


class DemoError(Exception):
    """A request of the workload was not served."""


class Player:
    def __init__(self, session: aiohttp.ClientSession, url: str, simulator: Simulator) -> None:
        self._session = session
        self._url = f"{url}/v1/messages"
        self._simulator = simulator
        self._histories: dict[str, list[Json]] = {}

    async def send(self, step: DemoRequest) -> None:
        """Sends one request. Its reply joins the history, so signed thinking is checked."""
        self._simulator.responder = lambda _: step.reply
        if step.fault:
            self._simulator.fail_next(step.fault)
        history = self._histories.setdefault(step.conversation, [])
        history.append({"role": "user", "content": step.content})
        body = step.agent.params | {"messages": history}
        answer = await self._post(_marked(body) if step.agent.marks_cache else body, step)
        message = whole_reply(answer, streamed=bool(body.get("stream")))
        content = msgspec.json.decode(message or answer)["content"]
        history.append({"role": "assistant", "content": content})

    async def _post(self, body: Json, step: DemoRequest) -> bytes:
        data = msgspec.json.encode(body)
        headers = {"anthropic-version": "2023-06-01", "content-type": "application/json"}
        headers |= step.agent.headers
        for _ in range(_ATTEMPTS):
            async with self._session.post(self._url, data=data, headers=headers) as response:
                answer = await response.read()
            if response.ok:
                return answer
            if response.status != _OVERLOADED:
                break
        problem = answer.decode(errors="replace")
        raise DemoError(f"a demo request was answered with status {response.status}: {problem}")


def _marked(body: Json) -> Json:
    *earlier, last = body["messages"]
    last = last | {"content": _mark_last(last["content"])}
    return body | {"system": _mark_last(body["system"]), "messages": [*earlier, last]}


def _mark_last(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _MARKER]
