"""The interface for writing a reply in one of OpenAI's dialects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from proxy.exact import Json
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.tools import ClientTool

FinishKind = Literal["finished", "refused", "cut_short"]


@dataclass(frozen=True, slots=True)
class ReplyEnd:
    stop_reason: str
    prompt_tokens: int
    """The whole prompt, cached or not, as OpenAI counts it."""
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    thinking_tokens: int

    @property
    def ending(self) -> FinishKind:
        if self.stop_reason in ("end_turn", "stop_sequence", "tool_use"):
            return "finished"
        return "refused" if self.stop_reason == "refusal" else "cut_short"


class DialectWriter(ABC):
    """Takes a reply piece by piece, and gives it as stream frames or as one document."""

    def __init__(self, request: Fields, created: int) -> None:
        self._model = request.need("model", str)
        self._created = created
        self._id = ""
        self._frames: list[bytes] = []

    def take_frames(self) -> bytes:
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def start(self, message_id: str, model: str) -> None:
        self._id, self._model = message_id.removeprefix("msg_"), model

    def keep_alive(self) -> None:
        self._frames.append(b": ping\n\n")

    @abstractmethod
    def text(self, piece: str) -> None: ...

    @abstractmethod
    def cite(self, url: str, title: str, length: int) -> None:
        """Cites this page for the last `length` characters of text."""

    @abstractmethod
    def thought(self, piece: str) -> None: ...

    @abstractmethod
    def sealed(self, token: str) -> None:
        """Blocks that the client should send back. Ends the thought before it, if any."""

    @abstractmethod
    def searched(self, query: str) -> None: ...

    @abstractmethod
    def open_call(self, call_id: str, tool: ClientTool) -> None: ...

    @abstractmethod
    def call_input(self, piece: str) -> None: ...

    @abstractmethod
    def close_call(self, *, whole: bool) -> None: ...

    @abstractmethod
    def finish(self, outcome: ReplyEnd) -> None: ...

    @abstractmethod
    def fail(self, error: Json) -> None: ...

    @abstractmethod
    def document(self) -> Json:
        """The finished reply, for a client that did not ask for a stream."""
