"""Finds the request among the headings, labels and footers that a client may add to it.

People write these too, so `typed_text` keeps them, and only the coding classifier looks past them.
"""

import re

from routing_rules.classifier.heuristics import is_bare_reply
from routing_rules.classifier.lexicon import find_signs, split_words
from routing_rules.classifier.reading import read

_MAX_CHARACTERS = 6000
_MAX_SECTIONS = 12
_HEADING = re.compile(
    r"^(?:#{1,4} (?P<hash>[^\n]{1,60})$|={2,9} ?(?P<rule>[^=\n]{1,60})={2,9}$"
    r"|\[{1,3}(?P<bracket>[A-Z][A-Z _]{2,40})\]{1,3}:?|(?P<capitals>[A-Z][A-Z _]{2,30}):)",
    re.MULTILINE,
)
_STAMP = re.compile(r"\[([^\[\]\n]{1,160})\][ \t]*\n?")
_LAST_PARAGRAPH = re.compile(r"\n(?:-{2,9} ?)?\n(?:-{2,9} ?\n)?([^\n]{1,400})\Z")


def request_in(prompt: str) -> str:
    """The part of a prompt that holds the request, or all of it if that is not plain."""
    if len(prompt) > _MAX_CHARACTERS or "```" in prompt:
        return prompt
    request = _under_its_heading(_without_stamps(_without_footer(prompt))).strip()
    # "Fix it" under a heading leans on the rest, so the rest is the person's too.
    return request if request == prompt or not is_bare_reply(read(request)) else prompt


def _signs(text: str) -> dict[str, int]:
    return find_signs(split_words(text.replace("_", " ")), "envelopes")


def _without_footer(text: str) -> str:
    last = _LAST_PARAGRAPH.search(text)
    return text[: last.start()] if last and _signs(last[1]).get("footer") == 0 else text


def _without_stamps(text: str) -> str:
    """Without a start such as `[cwd: ~/shop] [shell: zsh]`."""
    position = 0
    for _ in range(_MAX_SECTIONS):
        stamp = _STAMP.match(text, position)
        if not stamp or stamp[1].isupper():
            break
        if "client_heading" not in _signs(stamp[1].partition(":")[0]):
            break
        position = stamp.end()
    return text[position:]


def _under_its_heading(text: str) -> str:
    headings = list(_HEADING.finditer(text))
    if not headings or len(headings) > _MAX_SECTIONS:
        return text
    ends = [*(each.start() for each in headings[1:]), len(text)]
    requests, others, from_client = [], [text[: headings[0].start()]], False
    for heading, end in zip(headings, ends, strict=True):
        signs, body = _signs(heading[0]), text[heading.end() : end]
        if "client_heading" in signs or body.lstrip().startswith("You are "):
            from_client = True
        elif "request_heading" in signs:
            requests.append(body)
        else:
            others.append(text[heading.start() : end])
    return "\n".join([*others, *requests]) if from_client else text
