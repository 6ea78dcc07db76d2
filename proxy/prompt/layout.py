"""Sections side by side, in columns that can be joined without visiting each section again."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from proxy.prompt.blocks import Block, Section
from proxy.prompt.memory import bytes_in_layout


class Layout(NamedTuple):
    sections: list[Section]
    offsets: list[int]
    """Of each section: in the body, or for a message in the array of messages."""
    block_counts: list[int]
    answers: list[int]
    """The sections that are assistant messages."""
    unusual: list[int]
    blocks: list[Block]
    tokens: list[int]
    marked: list[int]
    with_payloads: list[int]
    first_result: int | None
    """The number of the first block that is a tool result."""
    media: int
    digests: bytes
    identities: bytes
    fingerprints: bytes
    kept_bytes: int
    """What it takes in memory, with its sections."""

    @classmethod
    def of(cls, sections: Sequence[Section], offsets: Sequence[int]) -> "Layout":
        blocks = [block for section in sections for block in section.blocks]
        counts = [len(section.blocks) for section in sections]
        starts = list(zip(accumulate(counts, initial=0), sections, strict=False))
        return cls(
            sections=list(sections),
            offsets=list(offsets),
            block_counts=counts,
            answers=[n for n, section in enumerate(sections) if section.role == "assistant"],
            unusual=[n for n, section in enumerate(sections) if _is_unusual(section)],
            blocks=blocks,
            tokens=[block.tokens for block in blocks],
            marked=[start + n for start, section in starts for n in section.marked],
            with_payloads=[start + n for start, section in starts for n in section.with_payloads],
            first_result=next((n for n, b in enumerate(blocks) if b.kind == "tool_result"), None),
            media=sum(block.media for block in blocks),
            digests=b"".join([section.digests for section in sections]),
            identities=b"".join([section.identity for section in sections]),
            fingerprints=b"".join([section.fingerprint for section in sections]),
            kept_bytes=sum(map(bytes_in_layout, sections)),
        )

    def then(self, later: "Layout") -> "Layout":
        sections, blocks = len(self.sections), len(self.blocks)
        first_result = self.first_result
        if first_result is None and later.first_result is not None:
            first_result = blocks + later.first_result
        return Layout(
            sections=self.sections + later.sections,
            offsets=self.offsets + later.offsets,
            block_counts=self.block_counts + later.block_counts,
            answers=self.answers + _shifted(later.answers, sections),
            unusual=self.unusual + _shifted(later.unusual, sections),
            blocks=self.blocks + later.blocks,
            tokens=self.tokens + later.tokens,
            marked=self.marked + _shifted(later.marked, blocks),
            with_payloads=self.with_payloads + _shifted(later.with_payloads, blocks),
            first_result=first_result,
            media=self.media + later.media,
            digests=self.digests + later.digests,
            identities=self.identities + later.identities,
            fingerprints=self.fingerprints + later.fingerprints,
            kept_bytes=self.kept_bytes + later.kept_bytes,
        )


def _shifted(numbers: list[int], by: int) -> list[int]:
    return list(map(by.__add__, numbers))


def _is_unusual(section: Section) -> bool:
    kinds = [block.kind for block in section.blocks]
    return section.role == "system" or section.sets_effort or "compaction" in kinds


EMPTY = Layout.of((), ())
