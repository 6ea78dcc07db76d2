"""Takes out of a prompt what varies between the requests of one job.

Values such as numbers and paths are known by their form, and names by their capitals and the words
around them. Every repeat is possessive or bounded, so the time is linear in the text.
"""

import re

from lru import LRU
from xxhash import xxh3_128_digest

_MASK = "\ufffc"
_LONGEST_REMEMBERED = 2000
# A prompt that states the time is new on every request, but most of its lines are not.
_lines: "LRU[bytes, str]" = LRU(2048)


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# Scripts that put no spaces between words are left out, or a digit would take its sentence with it.
_LETTERS = r"A-Za-zÀ-ÖØ-öø-\u052f\u1e00-\u1eff"
_CAPITALS = "".join(c for c in map(chr, (*range(0x530), *range(0x1E00, 0x1F00))) if c.isupper())
_IN_VALUE = rf"[{_LETTERS}\d_~./\\@%+#$€£¥-]"
_VALUE = re.compile(
    rf"(?<!{_IN_VALUE})(?:"
    r"[a-z]{2,12}+://[^\s\"'<>`)]*[^\s\"'<>`).,;]"
    rf"|(?:[A-Z]:(?=[\\/]))?(?<!<)(?=[~.]{{0,2}}[/\\]\w|{_IN_VALUE}*?(?:[\d@]|\w\.[a-z]|_[A-Z]+[a-z]))"
    rf"{_IN_VALUE}*[{_LETTERS}\d_/%]"
    r")"
)
_DATE_WORDS = _any_of("""
    Jan(?:uary)? Feb(?:ruary)? Mar(?:ch)? Apr(?:il)? May June? July? Aug(?:ust)? Sep(?:t|tember)?
    Oct(?:ober)? Nov(?:ember)? Dec(?:ember)? Mon(?:day)? Tue(?:s|sday)? Wed(?:nesday)?
    Thu(?:rs|rsday)? Fri(?:day)? Sat(?:urday)? Sun(?:day)? morning afternoon evening
    (?:Africa|America|Asia|Australia|Europe|Pacific)/\\w++
""")
_DATE = re.compile(
    rf"\b{_DATE_WORDS}\b(?! (?!{_DATE_WORDS}\b)[A-Z][a-z])"  # April Chen is a name.
    rf"|(?<={_MASK}) ?(?:[AaPp][Mm]|UTC|[A-Z]{{1,3}}[SDEM]T)\b(?: [A-Z]{{2,4}}\b)?"
)

_WORD = rf"[ei]?[{_CAPITALS}][{_LETTERS}]*+(?:(?:[-&]|['\u2019](?!s\b))[{_LETTERS}]++)*+"
_TITLE = rf"(?:(?:Mrs?|Ms|Mx|Dr|Prof|St|[{_CAPITALS}])\. )"
_PARTICLE = _any_of("& al bin da de del della der di dos du el la le van von")
_NAME = (
    rf"{_TITLE}{{0,3}}{_WORD}(?:(?: {_PARTICLE}){{0,2}}[ -]{_TITLE}{{0,3}}{_WORD}){{0,5}}+"
    r"(?:,? (?:Inc|Ltd|LLC|Jr|Sr)\b)?"
)
_NAMED_THING = _any_of("""
    user customer client caller patient student employee member guest owner author sender recipient
    agent assistant manager contact company organi[sz]ation org business tenant team account
    project repo repository workspace branch host directory folder session order ticket
""")
_IDENTIFIER = _any_of("name username login handle id uuid e-?mail path cwd url timezone")
_TOKEN = rf"[^\s,;\"'`<>(){{}}\[\]{_MASK}]{{0,80}}[\w{_MASK}]"
_QUOTED = r"(?:\"[^\"\n]{1,80}\"|'[^'\n]{1,80}'|`[^`\n]{1,80}`)"
_FIELD = rf"(?i:(?<![a-z])(?:{_NAMED_THING}(?:name|id)?|{_IDENTIFIER}))"
# The first group of each stays, and the rest is a name.
_INTRODUCED = re.compile(
    rf"({_FIELD}(?:"
    rf"[\"'*]{{0,2}} ?[:=][* ]{{0,3}}+(?=(?:{_QUOTED}|{_NAME}|{_TOKEN})"
    rf"[ ]?(?:[,.;|)}}(<{_MASK}]|$))"
    r"|=|>(?=[^<\n]{1,80}</)"
    rf"|(?: is| named| called)? (?={_QUOTED}|[a-z]++[-_/][a-z][\w/-]*+(?:[,.;)]|$))"
    rf")|(?i:\b{_IDENTIFIER} is "
    rf"|\bcurrent {_NAMED_THING} is |\b(?:helping|assisting|serving) (?:user|customer) "
    r"|\b(?:named|called|(?:logged|signed) in as) (?=\S++(?<=[,.;])|\S++$))"
    rf")(?:(?<=>)[^<\n]++|{_QUOTED}|{_NAME}|{_TOKEN})"
)
_CAPITALISED = re.compile(rf"(?<![\w'\u2019-]){_NAME}")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!(?<![\w&])[A-Z]\.)(?<!\b[DM][rsx]\.)(?<!Mrs\.)(?<!Prof\.)\s"
)

_BEFORE_A_NAME = re.compile(
    rf"(?i:\b(?:{_NAMED_THING}(?:,| is)?|named|called|helping|assisting|serving|behalf of"
    r"|(?:sent|addressed|assigned|belongs?|belonging) to"
    r"|(?:talking|speaking|chatting|working) (?:to|with|for))) \(?$"
)
_OWNS = re.compile(rf"['\u2019]s\b| {_NAMED_THING}\b")
_IS_SUBJECT = re.compile(
    r"['\u2019]s\b| (?:is|has|was|will|works|prefers|wants|needs|asks|asked|wrote|sent|said)\b"
    rf"|, (?:our|your|the|an?) {_NAMED_THING}\b"
)
_IS_NAMED_THING = re.compile(_NAMED_THING, re.IGNORECASE)
_BEFORE_A_VALUE = re.compile(r"([A-Za-z]++)[\"'*]{0,2}:[ \"'*]{1,4}$")
_AFTER_A_VALUE = re.compile(r"[\"'*]{0,2} ?(?:[.;|(<)}]|$)|[\"'],")
_SETTING = re.compile(
    _any_of("""
    task job action operation instruction goal objective purpose role persona mode tone style format
    output answer language target to topic subject domain audience level type category label
    """)
    + "s?",
    re.IGNORECASE,
)
_OPENS = re.compile(r"(?:^[\W\d_]*|[:>|][\W_]*|[\"'`*“\[])$")
_BEFORE_A_TERM = re.compile(
    r"(?i)(?:\b(?:an?|about|into|using|or|either|write|convert"
    r"|(?:return|output|give|find|list) the"
    r"|(?:expert|specialist|speciali[sz]\w+|reply|answer|respond|write|only|always) [io]n) |/)$"
)
_LIST = re.compile(rf"(?<![\w-]){_WORD}(?: {_WORD})?(?:, {_WORD}(?: {_WORD})?){{2,}}+")
_AFTER_A_TERM = re.compile(r",? or\b|/")
_STATES_LABELS = re.compile(
    r"(?i)\b(?:translat|classif|categori|label|convert|extract|one of\b|tag\b|mark\b)"
)
_STATES_A_CHOICE = re.compile(r"(?i)\b(?:pick|choose|select|option|choice|answer|reply|respond)")
_BEFORE_A_LABEL = re.compile(r"(?:\b(?:to|as|in|the|and|with)|,) $")
_CONTEXT = 40
_TERMS = re.compile(
    r"(?:\w+(?:an|ese|ish|ed|al|ern|iss) ){0,2}"
    + _any_of("""
    Arabic Bengali Bulgarian Cantonese Catalan Chinese Croatian Czech Danish Dutch English Finnish
    French German Greek Hebrew Hindi Hungarian Indonesian Italian Japanese Korean Latin Malay
    Mandarin Norwegian Persian Polish Portuguese Romanian Russian Serbian Slovak Spanish Swahili
    Swedish Tagalog Tamil Thai Turkish Ukrainian Urdu Vietnamese Welsh
    Bash C Clojure Dart Elixir Erlang Fortran Go Haskell Java JavaScript Kotlin Lua Markdown Perl
    PowerShell Python R Ruby Rust Scala Swift TypeScript Yes No True False Not Never Always
    """)
)
# Also takes the full stop of "Inc.", and the plural from the word after a number.
_RUN_OF_MASKS = re.compile(
    rf"{_MASK}(?:(?:[\s,.:()?=&]|\b(?:at|of|the)\b){{0,6}}{_MASK})*+\.*+(?: ([a-z]+?)s\b)?"
)


def masked(text: str) -> str:
    """The text with a mark for each name and value, and with no spaces."""
    text = " ".join(map(_masked_line, text.splitlines()))
    return "".join(_RUN_OF_MASKS.sub(rf"{_MASK}\1", text).split())


def masked_values(text: str) -> str:
    """The text with a mark for each value. Names stay, as in a schema they are labels."""
    return _RUN_OF_MASKS.sub(rf"{_MASK}\1", _DATE.sub(_MASK, _VALUE.sub(_MASK, text)))


def _masked_line(line: str) -> str:
    key = xxh3_128_digest(line.encode(errors="surrogatepass"))
    result = _lines.get(key)
    if result is None:
        result = _INTRODUCED.sub(rf"\1{_MASK}", _DATE.sub(_MASK, _VALUE.sub(_MASK, line)))
        result = " ".join(map(_without_names, _SENTENCE_END.split(result)))
        if len(line) <= _LONGEST_REMEMBERED:
            _lines[key] = result
    return result


def _without_names(sentence: str) -> str:
    states_labels = _STATES_LABELS.search(sentence) is not None
    states_choice = states_labels or _STATES_A_CHOICE.search(sentence) is not None
    listed = {place for each in _LIST.finditer(sentence) for place in range(*each.span())}

    def replacement(found: re.Match[str]) -> str:
        words, end = found[0], found.end()
        before = sentence[max(0, found.start() - _CONTEXT) : found.start()]
        if _BEFORE_A_NAME.search(before):
            return _MASK
        if found.start() in listed and states_choice:
            return words
        if (label := _BEFORE_A_VALUE.search(before)) and _AFTER_A_VALUE.match(sentence, end):
            return words if _SETTING.fullmatch(label[1]) or _is_term(words) else _MASK
        if _OPENS.search(before):
            # Its first word has a capital anyway. A heading has them throughout.
            first, _, rest = words.partition(" ")
            if rest and _IS_NAMED_THING.fullmatch(first):
                return f"{first} {_MASK}"
            if _IS_SUBJECT.match(sentence, end):
                return _MASK
            is_heading = end == len(sentence) or sentence[end] in ":*#"
            return words if is_heading or not rest or _is_term(rest) else f"{first} {_MASK}"
        if _is_term(words) and not (words.isupper() and before.endswith((" for ", " at "))):
            return words
        if _OWNS.match(sentence, end) or before.endswith((" for ", " at ", " from ", " by ")):
            return words if before.endswith((" a ", " an ")) else _MASK
        if states_labels and _BEFORE_A_LABEL.search(before):
            return words
        if _BEFORE_A_TERM.search(before) or _AFTER_A_TERM.match(sentence, end):
            return words
        return _MASK

    return _CAPITALISED.sub(replacement, sentence)


def _is_term(words: str) -> bool:
    """Whether capitalised words are part of an instruction: a language, a format or emphasis."""
    return words.isupper() or _TERMS.fullmatch(words) is not None
