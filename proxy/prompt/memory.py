"""How many bytes the parsed form of a prompt keeps in memory, on 64-bit CPython."""

from sys import getsizeof

from proxy.prompt.blocks import Block, Section

_SECTION_BYTES = 400
_BLOCK_BYTES = 455
_SPAN_BYTES = 100
_DIGEST_BYTES = 64
_REFERENCE_BYTES = 8
_COLUMN_BYTES = 80
"""What a `Layout` adds for each section, and for each block."""


def section_bytes(section: Section) -> int:
    """Names are all that a section keeps of its text."""
    names = (section.role, section.effort, *section.deferred_tools)
    own = _SECTION_BYTES + _REFERENCE_BYTES * len(section.deferred_tools) + _names_bytes(names)
    return own + sum(map(_block_bytes, section.blocks))


def bytes_in_layout(section: Section) -> int:
    return section.kept_bytes + _COLUMN_BYTES * (1 + len(section.blocks))


def _block_bytes(block: Block) -> int:
    spans = (
        block.text_span,
        block.marker_span,
        block.file_span,
        block.input_span,
        block.content_span,
    )
    digests = (block.call, block.file, block.content)
    return (
        _BLOCK_BYTES
        + _SPAN_BYTES * (len(spans) - spans.count(None))
        + _DIGEST_BYTES * (len(digests) - digests.count(b""))
        + (_SPAN_BYTES + 2 * _DIGEST_BYTES) * len(block.payloads)
        + _REFERENCE_BYTES * len(block.nested_ttls)
        + _names_bytes((block.kind, block.tool_id, block.name, block.tool_type))
    )


def _names_bytes(names: tuple[str, ...]) -> int:
    return sum(map(getsizeof, filter(None, names)))
