"""What a request shows besides the typed words, and whether that makes it a coding agent's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from routing_rules.classifier.ends import ends_of
from routing_rules.classifier.instructions import standing_task
from routing_rules.classifier.lexicon import find_signs, split_words, word_lists

_HEAD_CHARACTERS, _TAIL_CHARACTERS = 3000, 600
_MAX_TOOLS, _MAX_NAME_CHARACTERS = 1000, 200
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAMESPACE = re.compile(r"__|[.:/]")


@dataclass(frozen=True, slots=True)
class Setting:
    """What a request shows besides the words that were typed."""

    system: str = ""
    tools: Sequence[str] = ()
    is_coding_client: bool = False
    """The headers name a coding agent."""
    answer_schema: str = ""
    """The JSON schema that the answer must follow, by its format or a forced tool."""

    @property
    def system_ends(self) -> str:
        """The system prompt, or both ends of a long one."""
        return ends_of(self.system, _HEAD_CHARACTERS, _TAIL_CHARACTERS)


def is_coding_agent(setting: Setting) -> bool:
    names = (name[-_MAX_NAME_CHARACTERS:] for name in setting.tools[:_MAX_TOOLS])
    return (
        setting.is_coding_client
        or any(map(_is_coding_tool, names))
        or _describes_a_coding_agent(setting.system_ends, bool(setting.tools))
    )


def name_words(name: str) -> list[str]:
    """The words of a name in any of the cases that programs use."""
    return [word.lower() for word in _NAME_WORD.findall(name)]


@lru_cache(maxsize=2048)
def _is_coding_tool(name: str) -> bool:
    lists = word_lists("agents")
    words = name_words(_NAMESPACE.split(name)[-1])
    if "".join(words) in lists["tool_name"] or not set(words).isdisjoint(lists["tool_word"]):
        return True
    # Every word must fit, or `file_claim` and `search_drive_files` would count.
    rest = set(words).difference(lists["tool_object"])
    return 0 < len(rest) < len(set(words)) and rest <= set(lists["tool_verb"])


@lru_cache(maxsize=128)
def _describes_a_coding_agent(system: str, has_tools: bool) -> bool:
    signs = find_signs(split_words(system), "agents")
    if "protocol" in signs:
        return True
    # A role alone is a chat about code, which has no workspace to read the answer from.
    is_agent = "agent" in signs or ("role" in signs and (has_tools or "workspace" in signs))
    return is_agent and not standing_task(system)
