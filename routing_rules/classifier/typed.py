"""Separates what a person typed from what their client put in the same user message."""

import re

from routing_rules.classifier.ends import ends_of
from routing_rules.classifier.envelope import without_envelope

_KEPT_AT_EACH_END = 128_000

_WRAPPERS = """
    system-reminder system_instruction system-instruction total_tokens persisted-output
    command-message command-name command-args command-contents user-prompt-submit-hook
    local-command-caveat local-command-stdout local-command-stderr
    bash-input bash-stdout bash-stderr task-notification teammate-message
    ide_opened_file ide_selection ide_diagnostics
    environment_context environment_details user_instructions user_shell_command turn_aborted
    subagent_notification skill additional_data attached_files
    tool_response tool_result tool_use_error
"""
_TYPED_INSIDE = ("command-name", "command-args")
_OPENING_TAG = re.compile(rf"<({'|'.join(_WRAPPERS.split())})(?: [^<>\n]{{0,200}})?>")

# The client wrote the whole of a block that starts like this.
_GENERATED_STARTS = (
    # Claude Code
    "This session is being continued from",
    "Caveat: The messages below were generated",
    "Base directory for this skill:",
    "CRITICAL: Respond with TEXT ONLY",
    "Your task is to create a detailed summary of the conversation",
    "Stop hook feedback:",
    "Continue from where you left off.",
    "[SYSTEM NOTIFICATION",
    # Codex and opencode
    "# AGENTS.md instructions",
    "Another language model started to solve this problem",
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    "Called the Read tool with the following input",
    "The following tool was executed by the user",
    # aider
    "I have *added these files to the chat*",
    "Here are summaries of some files present in my git",
    "Here are some READ ONLY files",
    "I switched to a new code base.",
    "I am not sharing any files that you can edit yet.",
    "I am not sharing the full contents of any files",
    # Agents that return tool output as user text
    "OBSERVATION:",
    "Observation:",
    "EXECUTION RESULT of [",
    "<returncode>",
    '{"returncode"',
    '{\n  "returncode"',
)

# The client wrote everything from here on.
_APPENDED = (
    "# *SEARCH/REPLACE block* Rules:",
    "\n# File editing rules:",
    "\nTo suggest changes to a file you MUST return the entire content",
    "\nYou can execute bash commands and edit files to implement the necessary changes.",
)

_NOTICE = re.compile(
    r"\[Request interrupted by user[^\]\n]{0,40}\]"
    r"|\[Image:? (?:source:|original) [^\]\n]{0,300}\]"
    r"|^Tool loaded\.\r?$",
    re.MULTILINE,
)


def typed_text(text: str) -> str:
    """What the person typed in one user text block, or "" if they typed none of it.

    A slash command's name and arguments count as typed. Of a huge block, only the ends are read.
    """
    text = ends_of(text, _KEPT_AT_EACH_END, _KEPT_AT_EACH_END)
    text = _NOTICE.sub("", _without_wrappers(text)).strip()
    if text.startswith(_GENERATED_STARTS):
        return ""
    for marker in _APPENDED:
        text = text.partition(marker)[0]
    return without_envelope(text).strip()


def _without_wrappers(text: str) -> str:
    kept: list[str] = []
    never_closed: set[str] = set()  # Remembered, or many open tags would take quadratic time.
    position = 0
    while opening := _OPENING_TAG.search(text, position):
        name = opening[1]
        closing = f"</{name}>"
        end = -1 if name in never_closed else text.find(closing, opening.end())
        if end < 0:
            # A tag with no end is the person talking about the tag.
            never_closed.add(name)
            kept.append(text[position : opening.end()])
            position = opening.end()
            continue
        before = text[position : opening.start()]
        if before.strip():
            kept.append(before)
        if name in _TYPED_INSIDE:
            kept.append(text[opening.end() : end].strip() + " ")
        position = end + len(closing)
    kept.append(text[position:])
    return "".join(kept)
