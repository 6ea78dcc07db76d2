"""Parses a prompt once, into the words, clauses and cues that heuristics and model both use."""

from dataclasses import dataclass, field

from routing_rules.classifier.ends import ends_of
from routing_rules.classifier.lexicon import MARKS, find_cues, is_dense, split_words

# People put the request before or after what they paste.
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 480, 240
_HEAD_WORDS, _TAIL_WORDS = 70, 30

_PADDING = frozenset({"polite", "approval", "joiner"})

_Phrases = dict[int, tuple[int, frozenset[str]]]
"""The end and the cues of each phrase, by where it starts."""
_NO_PHRASE: tuple[int, frozenset[str]] = (0, frozenset())


@dataclass(slots=True)
class Clause:
    opening: frozenset[str] = frozenset()
    """Cues of its first phrase after any pleasantries: usually the verb of a request."""
    cues: set[str] = field(default_factory=set)
    phrases: list[frozenset[str]] = field(default_factory=list)
    """The cues of each phrase, in order."""
    words: list[str] = field(default_factory=list)
    """Without the pleasantries at its start."""


@dataclass(frozen=True, slots=True)
class ParsedPrompt:
    text: str
    """The prompt, or both ends of a long one."""
    length: int
    words: list[str]
    clauses: list[Clause]
    cues: frozenset[str]
    loose_words: list[str]
    """Words that are no part of an approval, a pleasantry or a choice."""
    size: float
    """Length in words after pleasantries, comparable between scripts."""


def read(prompt: str) -> ParsedPrompt:
    text = ends_of(prompt, _HEAD_CHARACTERS, _TAIL_CHARACTERS)
    words = split_words(text)
    if len(words) > _HEAD_WORDS + _TAIL_WORDS:
        words = [*words[:_HEAD_WORDS], ".", *words[-_TAIL_WORDS:]]
    phrases = {start: (end, cues) for start, end, cues in find_cues(words)}
    loose = _loose_positions(words, phrases)
    loose_words = [words[position] for position in loose]
    if loose and (cut := _end_of_greeting(words, loose[0])):
        words = words[cut:]
        phrases = {at - cut: (end - cut, cues) for at, (end, cues) in phrases.items() if at >= cut}
    clauses = _clauses(words, phrases)
    return ParsedPrompt(
        text=text.strip(),
        length=len(prompt),
        words=words,
        clauses=clauses,
        size=sum(0.4 if is_dense(word) else 1 for clause in clauses for word in clause.words),
        cues=frozenset().union(*(cues for _, cues in phrases.values())),
        loose_words=loose_words,
    )


def _clauses(words: list[str], phrases: _Phrases) -> list[Clause]:
    clauses = [Clause()]
    padded_until = 0
    for position, word in enumerate(words):
        end, cues = phrases.get(position, _NO_PHRASE)
        if (word in MARKS or "joiner" in cues) and clauses[-1].words:
            clauses.append(Clause())
        clause = clauses[-1]
        if cues and cues <= _PADDING and not clause.words:
            padded_until = end
        if word in MARKS or (position < padded_until and cues <= _PADDING):
            continue
        # Japanese and Korean put the verb last, so any phrase of theirs may be the request.
        if not clause.words or (cues and is_dense(word)):
            clause.opening |= cues
        if cues:
            clause.cues |= cues
            clause.phrases.append(cues)
        clause.words.append(word)
    return [clause for clause in clauses if clause.words]


def _loose_positions(words: list[str], phrases: _Phrases) -> list[int]:
    loose = []
    covered = 0
    for position, word in enumerate(words):
        end, cues = phrases.get(position, _NO_PHRASE)
        if cues and (cues & _PADDING or "choice" in cues):
            covered = end
        if position >= covered and word not in MARKS:
            loose.append(position)
    return loose


def _end_of_greeting(words: list[str], first_loose: int) -> int:
    """Where the request starts after "thanks, that looks great!". A lone "yes," is kept."""
    ends = [position + 1 for position in range(first_loose) if words[position] in MARKS]
    return ends[-1] if ends and ends[-1] > 2 else 0
