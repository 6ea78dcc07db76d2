"""Finds the outermost XML-like elements of a text, in linear time."""

import re
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

_MAX_TAGS = 2000
_TAG = re.compile(r"<(/?)([A-Za-z][\w.:-]{0,60}+)(\s[^<>]{0,400}+|/)?>")


class Element(NamedTuple):
    name: str
    start: int
    end: int
    content: str


def top_elements(text: str) -> list[Element]:
    """In order. A tag that is never closed is plain text, as is all that follows very many tags."""
    open_tags: defaultdict[str, list[re.Match[str]]] = defaultdict(list)
    spans: list[tuple[re.Match[str], re.Match[str]]] = []
    for tag in islice(_TAG.finditer(text), _MAX_TAGS):
        if not tag[1] and not tag[0].endswith("/>"):
            open_tags[tag[2]].append(tag)
        elif not tag[1]:
            spans.append((tag, tag))
        elif open_tags[tag[2]]:
            opening = open_tags[tag[2]].pop()
            while spans and spans[-1][0].start() > opening.start():
                spans.pop()
            if not spans or spans[-1][1].end() <= opening.start():
                spans.append((opening, tag))
    return [
        Element(first[2], first.start(), last.end(), text[first.end() : last.start()])
        for first, last in spans
    ]
