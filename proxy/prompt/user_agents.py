"""The client that a `user-agent` header names."""

import re
from functools import lru_cache

# The first match wins, as a program often adds the names of the libraries under it.
_PATTERNS = {
    # Claude Code's own extensions and apps use the SDK too, with entry points named `claude-*`.
    "claude-agent-sdk": r"claude-cli\S* \(external, (sdk-(py|ts)\b|(?!claude-).*\bagent-sdk/)",
    "claude-code": "claude-cli",
    "opencode": "opencode",
    "codex": "codex",
    "aider": "aider",
    "langchain": "langchain",
    "pydantic-ai": "pydantic-ai",
    "openai-agents": "^agents/",
    "vercel-ai-sdk": r"(^|\s)ai-sdk/",
    "litellm": "litellm",
    "anthropic-sdk": "anthropic/",
    "openai-sdk": "openai/",
}
_CHARACTERS_READ = 512

CLIENTS = (*_PATTERNS, "other")
CLAUDE_CODE_CLIENTS = ("claude-code", "claude-agent-sdk")
"""The Agent SDK runs Claude Code, so what holds for one's requests holds for the other's."""


@lru_cache(maxsize=256)
def client_of(user_agent: str) -> str:
    text = user_agent[:_CHARACTERS_READ].lower()
    return next((name for name, pattern in _PATTERNS.items() if re.search(pattern, text)), "other")
