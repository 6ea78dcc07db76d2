"""Takes off the tags that a client puts around a request, known by their shape and their words."""

import re
from typing import Literal

from routing_rules.classifier.elements import Element, top_elements
from routing_rules.classifier.lexicon import find_signs, split_words, word_lists
from routing_rules.classifier.setting import name_words
from routing_rules.classifier.stated import stated_task

_MAX_ELEMENTS = 40
_MAX_DEPTH = 3
_READ_CHARACTERS = 400
# Components and namespaced XML, which people paste and clients do not write.
_SOURCE_NAME = re.compile(r"[A-Z][a-z]|.*[.:]")

_Role = Literal["request", "supplied", "markup", "context", "unknown"]


def without_envelope(text: str, depth: int = 0) -> str:
    """The person's words, and whatever they pasted. In doubt, text is kept."""
    elements = top_elements(text)
    if not elements or len(elements) > _MAX_ELEMENTS or depth > _MAX_DEPTH:
        return text
    starts = [*(each.start for each in elements), len(text)]
    ends = [0, *(each.end for each in elements)]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=True)]
    if any(gap.strip() for gap in gaps):
        return _around_loose_text(text, elements, gaps, depth)
    return _of_elements_alone(text, elements, depth)


def _role(element: Element) -> _Role:
    lists = word_lists("envelopes")
    words = name_words(element.name) or [""]
    if words[-1] in lists["request"] and words[0] not in lists["not_the_person"]:
        is_void = not element.content.strip()
        return "markup" if is_void else "request"
    if element.name in lists["html"] or _SOURCE_NAME.match(element.name):
        return "markup"
    if words[-1] in lists["supplied"] and words[0] not in lists["not_the_person"]:
        return "supplied"
    is_context = words[-1] in lists["context"] or words[0] in lists["not_the_person"]
    return "context" if is_context and words[0] not in lists["task"] else "unknown"


def _holds_a_request(element: Element) -> bool:
    inside = element.content.strip()
    children = top_elements(inside) if inside.startswith("<") else []
    return any(_role(each) == "request" for each in children[:_MAX_ELEMENTS])


def _of_elements_alone(text: str, elements: list[Element], depth: int) -> str:
    roles = [_role(each) for each in elements]
    if "markup" in roles and "request" not in roles:
        return text
    roles = [
        "request" if role == "unknown" and _holds_a_request(each) else role
        for each, role in zip(elements, roles, strict=True)
    ]
    tasks = [_sets_a_task(each) for each in elements]
    if any(tasks):
        dropped = {"context"}  # Whatever else is there may be the text to work on.
    elif "request" in roles:
        dropped = {"context", "unknown"}
    else:
        is_plain = all(len(name_words(each.name)) == 1 for each in elements)
        dropped = set() if is_plain and set(roles) == {"context"} else {"context"}
    kept = [
        (each, role == "request" or is_task)
        for each, role, is_task in zip(elements, roles, tasks, strict=True)
        if each.content.strip() and (is_task or role not in dropped)
    ]
    if len(kept) == 1 and _role(kept[0][0]) != "supplied":
        only, is_request = kept[0]
        if is_request or not only.content.lstrip().startswith("<"):
            return without_envelope(only.content.strip(), depth + 1)
    return "\n".join(
        each.content.strip() if is_request else text[each.start : each.end]
        for each, is_request in kept
    )


def _sets_a_task(element: Element) -> bool:
    is_instruction = element.name.lower() in word_lists("envelopes")["instruction"]
    return is_instruction and _needs_a_text(element.content[:_READ_CHARACTERS])


def _needs_a_text(instruction: str) -> bool:
    return bool(stated_task(f"{instruction}\n<text>...</text>"))


def _around_loose_text(text: str, elements: list[Element], gaps: list[str], depth: int) -> str:
    loose = " ".join(gaps).strip()
    if "```" in loose:
        return text
    ends = f"{loose[:_READ_CHARACTERS]} {loose[-_READ_CHARACTERS:]}"
    signs = find_signs(split_words(ends), "envelopes")
    may_be_pasted = "points_at_a_paste" in signs or any(g.rstrip().endswith(":") for g in gaps)
    may_be_pasted = may_be_pasted or _needs_a_text(ends)
    kept = [gaps[0]]
    for element, before, after in zip(elements, gaps, gaps[1:], strict=False):
        role = _role(element)
        in_a_sentence = bool(before.rpartition("\n")[2].strip())
        is_compound = len(name_words(element.name)) > 1
        if may_be_pasted:
            is_clients = role == "context" and is_compound
        else:
            is_clients = role == "context" or (role == "unknown" and is_compound)
        if in_a_sentence or not is_clients or _sets_a_task(element):
            kept.append(text[element.start : element.end])
        elif role == "unknown" and _holds_a_request(element):
            kept.append(without_envelope(element.content.strip(), depth + 1))
        kept.append(after)
    return "".join(kept)
