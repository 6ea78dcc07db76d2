"""Finds the parts of a valid RE2 expression that no text can match.

The expression is reduced to its shape, with a letter for each part: `w` an ASCII word character,
`u` another letter, `c` any other character, `b` a word boundary, and `-` what may be left out.
"""

import re

_PART = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]"
    r"|\(\?[\w-]*\)|\((?:\?P?<\w+>|\?[\w-]*:)?"
    r"|(?:[*+?]|\{\d+(?:,\d*)?\})\??|.",
    re.DOTALL,
)
_REPEAT = re.compile(r"[*+?]|\{\d")
_OPTIONAL = re.compile(r"[*?]|\{0+[,}]")
_BY_LINE = re.compile(r"\(\?[a-zA-Z]*m")
_EMPTY_CLASS = re.compile(r"\[\^(?:\\s\\S|\\S\\s|\\w\\W|\\W\\w|\\d\\D|\\D\\d)\]")
_FAULTS = (
    (r"\$.*[wuc]", "can never match text after `$`, which is the end", r"write \$ for a dollar"),
    (r"[wuc].*\^", "can never match text before `^`, which is the start", r"write \^ for a caret"),
    (r"wbw", r"can never match \b inside a word", r"remove it, or write \s for a space"),
    (r"0", "has a class with no character in it", "remove the ^"),
    (r"ub|bu", r"has \b beside a letter that is not ASCII, and \b knows only ASCII", "remove it"),
)


def fault_in(expression: str) -> tuple[str, str] | None:
    """What is wrong with the expression, and the fix."""
    shapes = _shapes(expression)
    for fault, problem, fix in _FAULTS:
        if any(re.search(fault, shape) for shape in shapes):
            return problem, fix
    return None


def _shapes(expression: str) -> list[str]:
    """The shape of each alternative, at every depth."""
    by_line = _BY_LINE.search(expression) is not None
    closed: list[str] = []
    groups: list[list[list[str]]] = [[[]]]
    for part in _PART.findall(expression):
        parts = groups[-1][-1]
        if part == "|":
            groups[-1].append([])
        elif part == ")" and len(groups) > 1:
            shapes = ["".join(each) for each in groups.pop()]
            closed += shapes
            has_text = all(re.search("[wuc]", shape) for shape in shapes)
            groups[-1][-1].append(shapes[0] if len(shapes) == 1 else "c" if has_text else "-")
        elif part.startswith("("):
            if not part.endswith(")"):
                groups.append([[]])
        elif not _REPEAT.match(part):
            parts.append("-" if by_line and part in "^$" else _shape(part))
        elif parts and _OPTIONAL.match(part):
            parts[-1] = "-"
    return [*closed, *map("".join, groups[0])]


def _shape(part: str) -> str:
    if part.isalnum():
        return "w" if part.isascii() else "u"
    if _EMPTY_CLASS.fullmatch(part):
        return "0"
    marks = {"^": "^", r"\A": "^", "$": "$", r"\z": "$", r"\b": "b", r"\B": "-", r"\Q\E": "-"}
    return marks.get(part, "c")
