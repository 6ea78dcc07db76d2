"""Text from a rules file, without whatever in it may be a secret.

A valid file names its credentials and holds none, except in a condition on a header. But a key
can be pasted anywhere by mistake, and the error that follows quotes it.
"""

import re

from msgspec.structs import replace

from routing_rules.schema import When

HIDDEN = "(hidden)"

_PUBLIC_HEADER = re.compile(r"x-tokenthrift-.*|user-agent|anthropic-(beta|version)|x-app", re.I)
_WORD = re.compile(r"(?:(?:bearer|basic) +)?[\w+/=.~-]+", re.I)
_LIKE_A_KEY = re.compile(
    r"^(bearer|basic) \S*[\d_=-]|\bsk[-_].{6}|[a-z]{25}|(?=[a-z]*\d)[a-z\d]{16}"
    r"|([\da-f]{4}-){4}",
    re.I,
)
_QUOTED = re.compile(r"'([^']*)'")
_FROM_A_QUOTE_ON = re.compile(r"""(?<!\w)['"].*""", re.S)
_PLAIN = re.compile(r"[a-z_-]{0,24}|claude-[a-z\d.-]{1,24}|[^a-z]{1,6}", re.I)
_NEAR_SECRETS = re.compile(r"header|provider|pattern|not valid YAML")
_HEADER_NAME = re.compile(r"(?<=\.header)(s?)\..*`", re.S)


def masked(text: str) -> str:
    """Without the words that look like keys or tokens."""
    return _WORD.sub(lambda word: HIDDEN if _LIKE_A_KEY.search(word[0]) else word[0], text)


def without_header_values(when: When) -> When:
    header = {
        name: globs if _PUBLIC_HEADER.fullmatch(name) else (HIDDEN,)
        for name, globs in when.header.items()
    }
    return replace(when, header=header)


def redacted_problem(problem: str) -> str:
    """An error's cause. It keeps what it quotes only if that is plain words, far from a secret."""
    is_plain = '"' not in problem and all(map(_PLAIN.fullmatch, _QUOTED.findall(problem)))
    if is_plain and problem.count("'") % 2 == 0 and not _NEAR_SECRETS.search(problem):
        return masked(problem)
    return masked(_FROM_A_QUOTE_ON.sub(_without_quotes, _HEADER_NAME.sub(r"\1`", problem)))


def _without_quotes(rest: re.Match[str]) -> str:
    """A secret may hold quotes of its own, and a parser's remark in brackets may repeat it."""
    after = re.split("['\"]", rest[0])[-1]
    if " is not valid (" in rest[0]:
        return f"{HIDDEN} is not valid"
    return HIDDEN + after
