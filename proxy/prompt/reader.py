"""From a body to a `Prompt`, with work that follows the new turn and not the history."""

from collections.abc import Sequence
from dataclasses import dataclass

from xxhash import xxh3_128_intdigest

from proxy.prompt.blocks import DIGEST_SIZE, Section
from proxy.prompt.histories import Histories, Recognised
from proxy.prompt.layout import EMPTY, Layout
from proxy.prompt.parser import SectionParser
from proxy.prompt.prompt import QUICK_BLOCKS, QUICK_BYTES, Prompt
from proxy.prompt.spans import Span, UnreadableError, elements, members, readable
from proxy.sized_cache import SizedCache

_REMEMBERED_BYTES = 64 * 2**20
_SHARE_OF_ONE_BODY = 0.7
"""Of those. A longer body would push its own start out, and then find nothing next time."""
_QUICK_NEW_BYTES = 2**16
_UNSETTLED_MESSAGES = 3
"""A client's markers sit on the last few, which therefore change in its next request."""
_ABSENT = Section("", (), b"", bytes(DIGEST_SIZE), bytes(4))


class LongReadError(Exception):
    """Reading this body would hold up other requests."""


@dataclass(slots=True)
class _Reading:
    data: bytes
    tenant: str
    only_if_quick: bool
    new_bytes: int = 0
    kept_bytes: int = 0


class PromptReader:
    """Remembers each section by its bytes, and each conversation's history as a whole."""

    def __init__(self, salt: bytes) -> None:
        self._parser = SectionParser(salt)
        self._sections: SizedCache[int, Section] = SizedCache(
            _REMEMBERED_BYTES, lambda section: section.kept_bytes
        )
        self._histories = Histories(QUICK_BYTES)

    def read(self, body: bytes, tenant: str, lane: str = "", only_if_quick: bool = False) -> Prompt:
        """Raises `UnreadableError` for a body that must be passed through as it is.

        With `only_if_quick`, raises `LongReadError` for one that is large, odd, or largely new.
        `lane` only helps to tell apart conversations that open alike.
        """
        owner, data = hash((tenant, lane)), body
        found = self._histories.recognise(owner, body)
        if found is None:
            data, fields = (body, _quick_members(body)) if only_if_quick else readable(body)
            if "messages" not in fields:
                raise UnreadableError("no messages")
            if data is not body:
                found = self._histories.recognise(owner, data)
            found = found or Recognised(fields, EMPTY, elements(data, fields["messages"]))
        fields, history, spans = found
        if only_if_quick and len(spans) > QUICK_BLOCKS:
            raise LongReadError

        reading, origin = _Reading(data, tenant, only_if_quick), fields["messages"][0]
        head = Layout.of(
            [self._section(reading, name, fields.get(name)) for name in ("tools", "system")],
            [fields.get(name, (0, 0))[0] for name in ("tools", "system")],
        )
        if settled := spans[:-_UNSETTLED_MESSAGES]:
            history = history.then(self._messages(reading, settled, origin))
            self._histories.remember(owner, data, (origin, settled[-1][1]), history)
        newest = self._messages(reading, spans[-_UNSETTLED_MESSAGES:], origin)
        return Prompt(body, data, fields, head.then(history).then(newest))

    def _messages(self, reading: _Reading, spans: Sequence[Span], origin: int) -> Layout:
        sections = [self._section(reading, "messages", span) for span in spans]
        return Layout.of(sections, [start - origin for start, _ in spans])

    def _section(self, reading: _Reading, place: str, span: Span | None) -> Section:
        if span is None or reading.data.startswith(b"null", span[0]):
            return _ABSENT
        source = memoryview(reading.data)[span[0] : span[1]]
        key = xxh3_128_intdigest(source, hash((reading.tenant, place)) % 2**64)
        section = self._sections.get(key)
        if section is None:
            reading.new_bytes += len(source)
            if reading.only_if_quick and reading.new_bytes > _QUICK_NEW_BYTES:
                raise LongReadError
            section = self._parser.parse(place, bytes(source))
            if reading.kept_bytes + section.kept_bytes <= _REMEMBERED_BYTES * _SHARE_OF_ONE_BODY:
                self._sections[key] = section
        reading.kept_bytes += section.kept_bytes
        return section


def _quick_members(body: bytes) -> dict[str, Span]:
    if len(body) > QUICK_BYTES:
        raise LongReadError
    try:
        return members(body)
    except UnreadableError:
        raise LongReadError from None
