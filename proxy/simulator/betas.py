"""The `anthropic-beta` values that the Messages API knows, and the fields that need one."""

BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"
LONG_CONTEXT = "context-1m-2025-08-07"
PER_MESSAGE_EFFORT = frozenset(
    {"mid-conversation-output-config-2026-07-01", "per-turn-control-2026-07-01"}
)

FOR_FIELD = {
    "context_management": frozenset({"context-management-2025-06-27", "compact-2026-01-12"}),
    "compaction": frozenset({"compact-2026-09-04"}),
    "thread": frozenset({"message-threads-2026-08-12"}),
}

KNOWN = PER_MESSAGE_EFFORT.union(
    *FOR_FIELD.values(),
    {
        BINDING_CONTROLS,
        LONG_CONTEXT,
        "advanced-tool-use-2025-11-20",
        "advisor-tool-2026-03-01",
        "afk-mode-2026-01-31",
        "claude-code-20250219",
        "code-execution-2025-05-22",
        "computer-use-2024-10-22",
        "computer-use-2025-01-24",
        "computer-use-2025-11-24",
        "dangerous-tool-use-2026-09-03",
        "dev-full-thinking-2025-05-14",
        "effort-2025-11-24",
        "extended-cache-ttl-2025-04-11",
        "fallback-credit-2026-06-01",
        "fallback-credit-2026-07-01",
        "fast-mode-2026-02-01",
        "files-api-2025-04-14",
        "fine-grained-tool-streaming-2025-05-14",
        "inline-tools-2026-09-15",
        "interleaved-thinking-2025-05-14",
        "mcp-client-2025-04-04",
        "mcp-client-2025-11-20",
        "mcp-client-2026-09-15",
        "mcp-client-2026-11-21",
        "mid-conversation-system-clear-at-2026-08-21",
        "mid-conversation-tool-changes-2026-07-01",
        "model-context-window-exceeded-2025-08-26",
        "oauth-2025-04-20",
        "output-128k-2025-02-19",
        "output-300k-2026-03-24",
        "prompt-caching-2024-07-31",
        "redact-thinking-2026-02-12",
        "resumption-2026-10-08",
        "server-side-fallback-2026-06-01",
        "server-side-fallback-2026-07-01",
        "structured-outputs-2025-11-13",
        "structured-outputs-2025-12-15",
        "task-budgets-2026-03-13",
        "thinking-display-titles-2026-12-01",
        "thinking-display-updates-2026-08-18",
        "thinking-token-count-2026-05-13",
        "token-counting-2024-11-01",
        "user-profiles-2026-03-24",
        "user-profiles-2026-08-18",
        "user-profiles-2026-09-04",
        "user-profiles-billing-2026-10-01",
    },
)
