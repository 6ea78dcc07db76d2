"""A conversation as a list of what was said and done."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from proxy.exact import loads_or_none
from proxy.recordings.capture.archive import Captured

_MARKUP_CALL = re.compile(r"(?m)^<function=([\w-]+)>")
_MARKUP_ARGUMENT = re.compile(r"<parameter=(\w+)>(.*?)(?:</parameter>|\Z)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Said:
    role: Literal["user", "assistant"]
    text: str


@dataclass(slots=True)
class Step:
    """One tool call, and its result."""

    tool: str
    input: dict[str, Any]
    result: str | None = None
    """None until it has been answered."""
    is_error: bool = False
    is_markup: bool = False

    def argument(self, *names: str) -> str:
        values = (self.input.get(name) for name in names)
        return next((value for value in values if isinstance(value, str) and value), "")


Event = Said | Step


def main_line(requests: list[Captured]) -> list[Captured]:
    """The main agent's requests, or all of them if there are none."""
    main = [each for each in requests if each.call.role == "main"]
    return main or requests


def events_of(requests: list[Captured]) -> list[Event]:
    """The events of each conversation's final history, without what a rewind undid."""
    conversations: dict[str, list[Captured]] = {}
    for each in requests:
        conversations.setdefault(each.call.conversation, []).append(each)
    return events_in(message for own in conversations.values() for message in _messages(own))


def events_in(messages: Iterable[Any]) -> list[Event]:
    """The events in these messages. A call that a fork or compaction repeats counts once."""
    events: list[Event] = []
    steps: dict[tuple[str, str], Step] = {}
    open_steps: dict[str, Step] = {}
    for message in messages:
        for block in blocks_of(message):
            kind = block.get("type")
            if kind == "text" and message.get("role") in ("user", "assistant"):
                _add_text(events, Said(message["role"], text_of(block)))
            elif kind == "tool_use":
                given = block.get("input")
                step = Step(str(block.get("name")), given if isinstance(given, dict) else {})
                call_id = str(block.get("id"))
                open_steps[call_id] = steps.setdefault((call_id, repr(step)), step)
                if open_steps[call_id] is step:
                    events.append(step)
            elif kind == "tool_result" and (
                asked := open_steps.pop(str(block.get("tool_use_id")), None)
            ):
                asked.result, asked.is_error = text_of(block), block.get("is_error") is True
    return events


def _add_text(events: list[Event], said: Said) -> None:
    """Adds text, or the tool call or result in it, for agents that write calls as markup."""
    last = events[-1] if events else None
    if said.role == "user" and isinstance(last, Step) and last.is_markup and last.result is None:
        last.result = said.text.removeprefix("OBSERVATION:")
    elif said.role == "assistant" and (call := _MARKUP_CALL.search(said.text)):
        arguments = dict(_MARKUP_ARGUMENT.findall(said.text, call.end()))
        events += [
            Said(said.role, said.text[: call.start()]),
            Step(call[1], arguments, is_markup=True),
        ]
    else:
        events.append(said)


def blocks_of(holder: Any) -> list[dict[str, Any]]:
    content = holder.get("content") if isinstance(holder, dict) else None
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def text_of(block: dict[str, Any]) -> str:
    """The text of a text block or a tool result."""
    texts = (each.get("text") for each in (block, *blocks_of(block)))
    return "\n".join(text for text in texts if isinstance(text, str))


def _messages(requests: list[Captured]) -> Iterator[Any]:
    """A conversation's whole history, rebuilt if a server-held thread sent it in pieces."""
    *earlier, last = requests
    chain = [last, *(each for each in reversed(earlier) if each.call.status == 200)]
    start = next((n for n, each in enumerate(chain) if not _continues_thread(each)), len(chain))
    for call, parts in reversed(chain[: start + 1]):
        yield from (loads_or_none(parts.text(number)) for number in call.received.messages)
        if call.reply is not None:
            yield loads_or_none(parts.text(call.reply))


def _continues_thread(captured: Captured) -> bool:
    match loads_or_none(captured.parts.settings(captured.call.received)):
        case {"thread": {"type": "continue"}}:
            return True
    return False
