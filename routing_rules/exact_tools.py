"""Tells file, shell and edit tools from the rest by the words in their names.

Agents edit by quoting such a tool's output exactly, so it must reach the model as it is. A wrong
"yes" only forgoes a saving, while a wrong "no" breaks edits: in doubt, the answer is yes.
"""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMESPACE = re.compile(r"__|[.:/]")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Decisive anywhere in the name, the server's part included.
_DECISIVE = _words("""
    file files filesystem fs dir dirs directory directories folder folders blob gist notebook
    ipynb codebase repl sandbox workspace clipboard artifact artifacts
    bash sh zsh shell powershell pwsh terminal tmux ssh pty cmd command commands commander exec
    stdin stdout stderr subprocess script interpreter python ipython jupyter
    edit edits editor multiedit patch diff replace
    grep rg ripgrep glob ls cat sed awk jq git lsp
""")
# The same words in names that are written with no break, such as `readfile`.
_RUN_TOGETHER = re.compile(
    r"(?:read|write|edit|open|view|get|list|search|find|create|load|save)(?:file|dir)"
    r"|file(?:read|writ|edit|view|search|content|system)"
    r"|(?:run|exec|execute)(?:command|cmd|code|script)|bash|shell|grep|applypatch|strreplace"
)
# Too common to decide alone: a name made of nothing but these is a file or shell tool.
_BARE = _words("""
    read write view open create insert append undo find search list run execute eval head tail
    tree less show goto scroll up down memory monitor process wait output text content contents
    line lines range many multiple raw batch await reapply
""")
# A word from each side.
_PAIRS = (
    (_words("process processes"), _words("start run read kill list interact spawn poll output")),
    (_words("code js javascript node cell"), _words("run execute execution eval evaluate")),
    (_words("code source symbol symbols"), _words("read view get find search list insert show")),
    (_words("output"), _words("task job background")),
    (_words("search"), _words("pattern regex")),
    (_words("run"), _words("test tests")),
    (_words("read view access"), _words("memory resource")),
)
# Whatever follows these verbs is probably a document, unless it is a query.
_READING = _words("read view")


def returns_exact_text(tool_name: str) -> bool:
    """Whether the tool reads, searches or edits files, or runs commands."""
    if not _DECISIVE.isdisjoint(_split(tool_name)) or _RUN_TOGETHER.search(tool_name.lower()):
        return True
    words = _split(_NAMESPACE.split(tool_name)[-1])
    own = set(words)
    return (
        own <= _BARE
        or (words[0] in _READING and "query" not in own)
        or any(own & left and own & right for left, right in _PAIRS)
    )


def _split(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
