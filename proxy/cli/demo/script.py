"""Conversations written out ahead of time, so that two runs do the same work at the same times."""

from dataclasses import dataclass
from random import Random

from proxy.exact import Json
from proxy.simulator import Fault, Reply

OPUS, SONNET = "claude-opus-5-6", "claude-sonnet-5-6"


@dataclass(frozen=True, slots=True)
class Agent:
    headers: dict[str, str]
    params: Json
    """The request's body, without its messages."""
    marks_cache: bool = False
    """Whether it puts cache markers on its system prompt and its last block."""


@dataclass(frozen=True, slots=True)
class DemoRequest:
    """One request: what the agent adds to its conversation, and what the model answers."""

    at: float
    conversation: str
    agent: Agent
    content: list[Json]
    reply: Reply
    fault: Fault | None = None


class Script:
    """Writes one conversation. Each answer, and each tool that runs, moves `now` on."""

    def __init__(self, rng: Random, agent: Agent, start: float) -> None:
        self.rng = rng
        self.agent = agent
        self.now = start
        self.steps: list[DemoRequest] = []
        self._id = new_id(rng)
        self._unsent: list[Json] = []
        self._fault: Fault | None = None

    def say(self, text: str) -> None:
        self._unsent.append({"type": "text", "text": text})

    def call(self, tool: str, given: Json, result: str, *, failed: bool = False) -> None:
        call_id = f"toolu_{new_id(self.rng)}"
        self._answer([{"type": "tool_use", "id": call_id, "name": tool, "input": given}])
        block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        self._unsent.append(block | {"is_error": True} if failed else block)
        self.wait(1, 12)

    def answer(self, text: str) -> None:
        self._answer([{"type": "text", "text": text}])

    def wait(self, shortest: float, longest: float) -> None:
        self.now += self.rng.uniform(shortest, longest)

    def overload(self, calls: int) -> None:
        """Upstream turns away this many calls before it serves the next request."""
        self._fault = Fault(status=529, message="Overloaded", count=calls)

    def _answer(self, content: list[Json]) -> None:
        thinks = "thinking" in self.agent.params
        reply = Reply(content, thinking_tokens=self.rng.randint(40, 500) if thinks else None)
        step = DemoRequest(self.now, self._id, self.agent, self._unsent, reply, self._fault)
        self.steps.append(step)
        self._unsent, self._fault = [], None
        self.wait(3, 15)


def new_id(rng: Random) -> str:
    return rng.randbytes(12).hex()


def headers(user_agent: str, project: str) -> dict[str, str]:
    """A project's request headers. Each project has its own API key."""
    return {
        "user-agent": user_agent,
        "x-api-key": f"demo-{project}",
        "x-tokenthrift-project": project,
    }
