"""Sections side by side, in columns that can be joined without visiting each section again."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from proxy.prompt.blocks import Block, Section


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
    notable: list[int]
    digests: bytes
    identities: bytes
    fingerprints: bytes

    @classmethod
    def of(cls, sections: Sequence[Section], offsets: Sequence[int]) -> "Layout":
        blocks = [block for section in sections for block in section.blocks]
        counts = [len(section.blocks) for section in sections]
        starts = zip(accumulate(counts, initial=0), sections, strict=False)
        return cls(
            sections=list(sections),
            offsets=list(offsets),
            block_counts=counts,
            answers=[n for n, section in enumerate(sections) if section.role == "assistant"],
            unusual=[n for n, section in enumerate(sections) if _is_unusual(section)],
            blocks=blocks,
            tokens=[block.tokens for block in blocks],
            notable=[start + position for start, section in starts for position in section.notable],
            digests=b"".join([section.digests for section in sections]),
            identities=b"".join([section.identity for section in sections]),
            fingerprints=b"".join([section.fingerprint for section in sections]),
        )

    def then(self, later: "Layout") -> "Layout":
        sections, blocks = len(self.sections), len(self.blocks)
        return Layout(
            sections=self.sections + later.sections,
            offsets=self.offsets + later.offsets,
            block_counts=self.block_counts + later.block_counts,
            answers=self.answers + [sections + number for number in later.answers],
            unusual=self.unusual + [sections + number for number in later.unusual],
            blocks=self.blocks + later.blocks,
            tokens=self.tokens + later.tokens,
            notable=self.notable + [blocks + number for number in later.notable],
            digests=self.digests + later.digests,
            identities=self.identities + later.identities,
            fingerprints=self.fingerprints + later.fingerprints,
        )


def _is_unusual(section: Section) -> bool:
    kinds = [block.kind for block in section.blocks]
    return section.role == "system" or section.sets_effort or "compaction" in kinds


EMPTY = Layout.of((), ())
