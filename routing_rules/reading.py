"""Turns a file, however it was saved, into a tree of YAML nodes that know their lines."""

import codecs
import re
import stat
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from routing_rules.errors import Place, RulesError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 16

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Text copied from a web page often has no-break spaces where its layout needs plain ones.
_NO_BREAK_LAYOUT = re.compile(r"(?m)^[ \xa0-]+|(?<=:)\xa0+")
_SYNTAX_FIXES = (
    ("alias", "put quotes round a value that starts with *"),
    ("escape", "put a pattern in single quotes, where a backslash is only a backslash"),
    ("quoted scalar", "close the quote"),
    ("single document", "remove the `---` line, as a rules file is one document"),
    ("flow", "close the bracket, and put quotes round values that hold , [ ] { } or :"),
    ("mapping values", "check the indentation and the colon above; quote values that hold ': '"),
    ("expected ':'", "write `key: value`, with a space after the colon"),
)
_DEFAULT_FIX = "line the key up with its neighbours, and quote values that start with punctuation"


def read_text(path: Path, name: str) -> str:
    """Reads a small text file. Lets OSError through, which the caller can explain better."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise RulesError(Place(name), "this is not a regular file", "name a YAML file")
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        problem = f"the file is larger than {MAX_BYTES // 1024} KB"
        raise RulesError(Place(name), problem, "shorten it, or check that it is the right file")
    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = f"the text is not valid {encoding.upper()}"
        raise RulesError(Place(name, line), problem, "save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if content[:2].count(0) == 1:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return "utf-8"


def parse(text: str, name: str) -> Node:
    # YAML refuses some tabs that mean nothing: at the end of a line, or before a comment line.
    text = re.sub(r"(?m)^[ \t]+(?=#)", "", "\n".join(line.rstrip() for line in text.split("\n")))
    text = _NO_BREAK_LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    try:
        root: Node | None = yaml.compose(text)
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except ReaderError as error:
        place = Place(name, text.count("\n", 0, error.position) + 1)
        raise RulesError(place, "there is a control character", "remove it") from None
    except (YAMLError, AssertionError, KeyError, ValueError, OverflowError):
        # How the parser refuses a bad %YAML line or an escape beyond Unicode.
        fix = "check any % line at the top, and put patterns in single quotes"
        raise RulesError(Place(name), "this is not valid YAML", fix) from None
    if root is None or (isinstance(root, ScalarNode) and not root.value):
        # Editors empty a file while saving it; that must not read as "use the defaults".
        raise RulesError(Place(name, 1), "the file is empty", "write at least `version: 1`")
    return root


def _syntax_error(error: MarkedYAMLError, text: str, name: str) -> RulesError:
    said = ", ".join(part for part in (error.context, error.problem) if part)
    unclosed = any(word in said for word in ("quoted scalar", "flow", "simple key"))
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    lines = text.split("\n")
    line = min(mark.line, len(lines) - 1)
    place = Place(name, line + 1)
    if "depth" in said:
        return RulesError(place, f"nested more than {MAX_DEPTH} deep", "remove the extra levels")
    if "'\\t'" in said or lines[line].lstrip(" ").startswith("\t"):
        return RulesError(place, "YAML does not allow a tab here", "use spaces")
    if lines[line].startswith("```"):
        return RulesError(place, "this line is Markdown, not YAML", "remove the ``` lines")
    fix = next((fix for words, fix in _SYNTAX_FIXES if words in said), _DEFAULT_FIX)
    return RulesError(place, f"not valid YAML ({said[:200]})", fix)
