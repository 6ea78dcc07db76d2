"""A Messages request, laid out as the provider's cache sees it: tools, system, messages."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from propcache import cached_property
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_digest

from proxy.prompt.blocks import (
    DIGEST_SIZE,
    ONE_HOUR,
    THINKING,
    UNKNOWN_TTL,
    Block,
    Section,
    ttl_of,
)
from proxy.prompt.layout import Layout
from proxy.prompt.spans import Span, UnreadableError, members, value_at

LOOKBACK = 20
MAX_MARKERS = 4
TOOLS, SYSTEM, FIRST_MESSAGE = 0, 1, 2
"""Indexes into `Prompt.sections`."""

QUICK_BYTES = 2**20
QUICK_BLOCKS = 5_000
"""Up to these, a pass over a prompt holds up no other request."""

_QUICK_TYPED_BYTES = 2**14
_SHARES_A_POSITION = frozenset({"tool_use", "tool_result"})


class Marker(NamedTuple):
    block: int
    ttl: int


class Prompt:
    """Blocks are numbered across the whole prompt. Token figures are o200k estimates."""

    def __init__(
        self,
        body: bytes,
        readable_body: bytes,
        fields: dict[str, Span],
        layout: Layout,
    ) -> None:
        self.body = body
        self.fields = fields
        self.sections = layout.sections
        self.blocks = layout.blocks
        self.starts = list(accumulate(layout.block_counts, initial=0))
        """The number of each section's first block, and then the number of blocks."""
        self.sizes = list(accumulate(layout.tokens))
        """Tokens up to and including each block."""
        self.with_payloads = layout.with_payloads
        self.first_result = layout.first_result
        self.answer_sections = layout.answers
        self.answers = len(layout.answers)
        self.newest_turn = layout.answers[-1] + 1 if layout.answers else FIRST_MESSAGE
        """The first section after the last assistant message."""
        self.fingerprints = layout.fingerprints
        self._readable = readable_body
        self._layout = layout
        self._keys: dict[int, bytes] = {}
        self._lookbacks: dict[int, range] = {}
        model = self.setting("model")
        if not isinstance(model, str) or len(self.blocks) == self.starts[FIRST_MESSAGE]:
            raise UnreadableError("no model or no messages")
        self.model = model
        self.top_level_ttl = ttl_of(self.setting("cache_control"))
        self.media = layout.media

    def setting(self, name: str) -> Any:
        if name not in self.fields:
            return None
        try:
            return value_at(self._readable, self.fields[name])
        except UnreadableError:
            return None

    def members_at(self, span: Span) -> dict[str, Span]:
        return members(self._readable, span)

    def option(self, name: str, key: str) -> Any:
        """A member of a top-level object, such as `thinking.type`."""
        setting = self.setting(name)
        return setting.get(key) if isinstance(setting, dict) else None

    @property
    def tokens(self) -> int:
        return self.sizes[-1]

    @cached_property
    def is_large(self) -> bool:
        """Whether a pass over it, or a rule's pattern, could hold up other requests."""
        if len(self.body) > QUICK_BYTES or len(self.blocks) > QUICK_BLOCKS:
            return True
        texts = [block.text_span for block in self.blocks_of_turn() if block.text_span]
        return sum(end - start for start, end in texts) > _QUICK_TYPED_BYTES

    @cached_property
    def tools_called(self) -> dict[int, str]:
        """By the number of each result whose call is in the request, that call's tool."""
        names, called = {}, {}
        for number, block in enumerate(self.blocks):
            if block.kind == "tool_use":
                names[block.tool_id] = block.name
            elif block.tool_id in names:
                called[number] = names[block.tool_id]
        return called

    @cached_property
    def thread(self) -> Any:
        """`create` or `continue` for a server-held thread, else None."""
        return self.option("thread", "type")

    @property
    def unusual_messages(self) -> list[Section]:
        """Those with the system role, an effort of their own, or a compaction."""
        return [self.sections[index] for index in self._layout.unusual if index >= FIRST_MESSAGE]

    @cached_property
    def is_opening(self) -> bool:
        return self.newest_turn == FIRST_MESSAGE and self.thread != "continue"

    @property
    def previous_end(self) -> int:
        """The last block of the request that the last assistant message answered."""
        return self.starts[self.newest_turn - 1] - 1

    @cached_property
    def client_markers(self) -> tuple[Marker, ...]:
        """One for each slot that the client has used, in prompt order."""
        markers = [
            Marker(number, ttl)
            for number in self._layout.marked
            for ttl in (*self.blocks[number].nested_ttls, self.blocks[number].ttl)
            if ttl
        ]
        if self.top_level_ttl:
            last = self.markable_at_or_before(len(self.blocks) - 1)
            markers.append(Marker(last or 0, self.top_level_ttl))
        return tuple(markers)

    @property
    def caches_for_an_hour(self) -> bool:
        return bool(self.client_markers) and self.client_markers[-1].ttl == ONE_HOUR

    @cached_property
    def markers_understood(self) -> bool:
        return all(marker.ttl != UNKNOWN_TTL for marker in self.client_markers)

    @property
    def notable(self) -> list[int]:
        """The blocks with a marker, a payload, media or thinking. Released code reads it."""
        return [
            number
            for number, b in enumerate(self.blocks)
            if b.ttl or b.nested_ttls or b.payloads or b.media or b.kind in THINKING
        ]

    @cached_property
    def has_nested_markers(self) -> bool:
        return any(self.blocks[number].nested_ttls for number in self._layout.marked)

    @cached_property
    def tool_names(self) -> list[str]:
        tools = self.sections[TOOLS]
        return [block.name for block in tools.blocks] + list(tools.deferred_tools)

    @cached_property
    def settings_digests(self) -> tuple[int, int]:
        return digests_of_settings(self.setting, self.media)

    def prefix_key(self, number: int) -> bytes:
        """Equal for two prompts exactly when a cache entry at this block would serve both."""
        key = self._keys.get(number)
        if key is None:
            seed = 0
            if number >= self.starts[SYSTEM]:
                seed = self.settings_digests[number >= self.starts[FIRST_MESSAGE]]
            prefix = memoryview(self._layout.digests)[: (number + 1) * DIGEST_SIZE]
            key = self._keys[number] = xxh3_128_digest(prefix, seed)
        return key

    def history_key(self, end: int) -> bytes:
        """Identifies the messages before section `end`."""
        identities = memoryview(self._layout.identities)
        return xxh3_128_digest(identities[FIRST_MESSAGE * DIGEST_SIZE : end * DIGEST_SIZE])

    def history_keys(self, ends: Iterable[int]) -> Iterator[bytes]:
        """`history_key` for each of some rising ends, in one pass."""
        identities, digest, start = memoryview(self._layout.identities), xxh3_128(), FIRST_MESSAGE
        for end in ends:
            digest.update(identities[start * DIGEST_SIZE : end * DIGEST_SIZE])
            start = end
            yield digest.digest()

    def lookback(self, number: int) -> range:
        """The blocks at which a marker on this one finds an entry, nearest first."""
        if number not in self._lookbacks:
            self._lookbacks[number] = range(number, self._out_of_reach_of(number), -1)
        return self._lookbacks[number]

    def _out_of_reach_of(self, number: int) -> int:
        positions, later_kind = 0, ""
        for earlier in range(number, -1, -1):
            kind = self.blocks[earlier].kind
            positions += kind != later_kind or kind not in _SHARES_A_POSITION
            if positions > LOOKBACK:
                return earlier
            later_kind = kind
        return -1

    def markable_at_or_before(self, number: int) -> int | None:
        return next((n for n in range(number, -1, -1) if self.blocks[n].markable), None)

    def section_of(self, number: int) -> int:
        return bisect_right(self.starts, number) - 1

    def in_body(self, number: int, span: Span) -> Span:
        """Where a span of this block lies in the request's body."""
        section = self.section_of(number)
        offset = self._layout.offsets[section]
        if section >= FIRST_MESSAGE:
            offset += self.fields["messages"][0]
        return span[0] + offset, span[1] + offset

    def start_of_message(self, section: int) -> int:
        return self.fields["messages"][0] + self._layout.offsets[section]

    def value_in(self, number: int, span: Span) -> Any:
        return value_at(self._readable, self.in_body(number, span))

    def string_at(self, number: int, span: Span) -> str:
        text: str = self.value_in(number, span) or ""
        return text

    def texts(self, section: int) -> list[str]:
        """The text blocks of one section."""
        texts = []
        for number in range(self.starts[section], self.starts[section + 1]):
            block = self.blocks[number]
            if block.text_span:
                texts.append(self.string_at(number, block.text_span))
        return texts

    def blocks_of_turn(self) -> list[Block]:
        return self.blocks[self.starts[self.newest_turn] :]


def digests_of_settings(setting: Callable[[str], Any], media: int) -> tuple[int, int]:
    """Hashes of the parameters that the system cache, and then the message cache, depends on."""
    thinking, output = (
        each if isinstance(each := setting(name), dict) else {}
        for name in ("thinking", "output_config")
    )
    system = repr((setting("speed"), output.get("format")))
    of_thinking = (thinking.get("type"), thinking.get("budget_tokens"), output.get("effort"))
    messages = repr((*of_thinking, setting("tool_choice"), media > 0))
    return xxh3_64_intdigest(system.encode()), xxh3_64_intdigest((system + messages).encode())
