"""Who is calling, and what the call is for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from proxy.http import Headers
from proxy.ledger.record import Role
from proxy.prompt.blocks import salted_hash
from proxy.prompt.prompt import SYSTEM, TOOLS, Prompt
from proxy.prompt.user_agents import CLAUDE_CODE_CLIENTS, client_of
from proxy.prompt.user_agents import CLIENTS as CLIENTS
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.vocabulary import AUTO, TaskClass

CONTROL_PREFIX = "x-tokenthrift-"

CODING_CLIENTS = (*CLAUDE_CODE_CLIENTS, "opencode", "codex", "aider")

SESSION_HEADERS = (
    "x-tokenthrift-session",
    "x-claude-code-session-id",
    "x-session-id",
    "session-id",
)
_CLASS_OF_AGENT: dict[str, TaskClass] = {"explore": "lookup", "plan": "architecture"}
_SAFETY_CHECK = "You are a security monitor"
_CODEX_REVIEWER = "guardian"
_TITLE = "You are a title generator"
_SUMMARIZER = "You are a context summarization agent"
_COMPACTION_REQUESTS = ("CRITICAL: Respond with TEXT ONLY", "CONTEXT CHECKPOINT COMPACTION")
_USUALLY_DEFERRED = {"NotebookEdit", "WebFetch", "WebSearch"}
_CLIENT_WINDOWS = dict.fromkeys(CLAUDE_CODE_CLIENTS, 400_000)
_OPENING_CHARACTERS = 400
_MAX_PROJECT_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Caller:
    """What the headers say, and then what an issued key does."""

    tenant: str
    client: str
    session: str
    agent: str
    project: str
    betas: frozenset[str]
    subscription: bool
    """Upstream or the rules have said so. Its dollars are notional, and no budget holds it back."""
    bypass: bool
    pin: str
    headers: Headers
    key: str = ""
    team: str = ""
    own_rules: Callable[[], RuleSet] | None = None
    login: str = ""
    """A salted hash of the credentials, if they look like an OAuth login's."""
    billing_in_doubt: bool = False
    """Nothing has shown yet whether that login is a subscription, so it counts as billed."""

    @property
    def may_be_subscription(self) -> bool:
        """If so, the gateway sends no calls of its own with this credential."""
        return self.subscription or self.billing_in_doubt

    def billed_as(self, subscription: bool) -> Self:
        """For a replay, in which no reply can show how a login is billed."""
        return replace(self, subscription=subscription, login="", billing_in_doubt=False)

    @property
    def root_session(self) -> str:
        """A subagent's is its parent's."""
        return self.headers.get("x-parent-session-id") or self.session

    @property
    def parent_agent(self) -> str:
        """The subagent that started this one, or nothing if the main agent did."""
        return self.headers.get("x-claude-code-parent-agent-id", "")


@dataclass(frozen=True, slots=True)
class Purpose:
    role: Role
    task_class: TaskClass | None = None
    """Set where the client's hints settle the class."""
    is_presumed: bool = False
    """The call is of no kind that we know, so its conversation may yet show it to be a fork."""
    parent: str = ""
    """For the first request of a subagent that starts with a copy of a history: whose that is."""

    @property
    def follows_parent(self) -> bool:
        return self.role == "fork" or bool(self.parent)


def identify_caller(headers: Headers, salt: bytes) -> Caller:
    key, bearer = headers.get("x-api-key", ""), _bearer(headers)
    workspace = headers.get("anthropic-workspace-id", "")
    betas = frozenset(
        beta.strip()
        for value in headers.getall("anthropic-beta", ())
        for beta in value.split(",")
        if beta.strip()
    )
    bypass = headers.get("x-tokenthrift-bypass", "").strip().lower()
    project = headers.get("x-tokenthrift-project", "").encode(errors="replace").decode()
    is_login = any(beta.startswith("oauth-") for beta in betas) or bearer.startswith("sk-ant-oat")
    return Caller(
        tenant=tenant_of(salt, key or bearer, workspace),
        client=client_of(headers.get("user-agent", "")),
        session=next((headers[name] for name in SESSION_HEADERS if name in headers), ""),
        agent=_subagent_id(headers),
        project=project.strip()[:_MAX_PROJECT_LENGTH],
        betas=betas,
        subscription=False,
        bypass=bypass not in ("", "0", "false", "no", "off"),
        pin=headers.get("x-tokenthrift-tier", "").strip().lower(),
        headers=headers,
        login=salted_hash(salt, f"{key}\0{bearer}\0{workspace}").hex() if is_login else "",
        billing_in_doubt=is_login,
    )


def tenant_of(salt: bytes, credential: str, workspace: str) -> str:
    return salted_hash(salt, f"{credential}\0{workspace}").hex()[:16]


def holds_only_a_token(headers: Headers) -> bool:
    """Whether a request has a bearer token, and no API key in either header."""
    bearer = _bearer(headers)
    return bool(bearer) and not (headers.get("x-api-key") or bearer.startswith("sk-ant-api"))


def identify_purpose(caller: Caller, prompt: Prompt) -> Purpose:
    """From the request alone. Forks are recognised later, beside their conversation."""
    hint = request_class(caller)
    system = "\n".join(text[:_OPENING_CHARACTERS] for text in prompt.texts(SYSTEM))
    turn = [
        text[:_OPENING_CHARACTERS]
        for section in range(prompt.newest_turn, len(prompt.sections))
        for text in prompt.texts(section)
    ]
    if (
        _SAFETY_CHECK in system
        or any(text.startswith(_SAFETY_CHECK) for text in turn)
        or caller.headers.get("x-openai-subagent") == _CODEX_REVIEWER
    ):
        return Purpose("safety_check")
    if hint == "compaction" or _SUMMARIZER in system or _asks_for_compaction(caller, prompt, turn):
        return Purpose("compaction")
    tools = prompt.sections[TOOLS].blocks
    if not tools and (
        _TITLE in system or _asks_for_title(prompt.option("output_config", "format"))
    ):
        return Purpose("side_call", "summarize")
    if caller.client in CLAUDE_CODE_CLIENTS and len(tools) == 1 and tools[0].name == "web_search":
        return Purpose("side_call", "lookup")
    if hint == "auxiliary":
        # Permission checks carry this hint too, so one that we cannot name is treated as one.
        return Purpose("safety_check", is_presumed=True)
    if (
        hint == "subagent"
        or caller.agent
        or "x-parent-session-id" in caller.headers
        or "cc_is_subagent=true" in system
    ):
        agent_type = caller.headers.get("x-claude-code-agent-type", "").lower()
        return Purpose("subagent", _CLASS_OF_AGENT.get(agent_type))
    return Purpose("main")


def request_class(caller: Caller) -> str:
    """Claude Code's hint of what a request is for, if hints are on."""
    return caller.headers.get("x-claude-code-request-class", "")


def compaction_window(caller: Caller, model: Model) -> int:
    """The prompt size by which the client will usually have compacted."""
    return min(model.window, _CLIENT_WINDOWS.get(caller.client, model.window))


def client_window(caller: Caller, model: Model, prompt: Prompt) -> int:
    """The window that the client budgets. For a name that it does not know, that is the whole."""
    betas = caller.headers.get("anthropic-beta", "")
    is_whole = prompt.model.lower() == AUTO or "context-1m" in betas
    return model.window if is_whole else compaction_window(caller, model)


def is_headless(caller: Caller) -> bool:
    """Whether the client says that nobody is at the keyboard."""
    user_agent = caller.headers.get("user-agent", "")
    return "(external, sdk-" in user_agent or user_agent.startswith("codex_exec")


def tool_search_is_off(caller: Caller, prompt: Prompt) -> bool:
    names = prompt.tool_names if caller.client in CLAUDE_CODE_CLIENTS else []
    return "ToolSearch" not in names and (
        _USUALLY_DEFERRED.issubset(names) or any(name.startswith("mcp__") for name in names)
    )


def _bearer(headers: Headers) -> str:
    return headers.get("authorization", "").rpartition(" ")[2]


def _subagent_id(headers: Headers) -> str:
    """What tells a subagent from the others in its session, or nothing for the main agent."""
    if "x-openai-subagent" in headers or "x-codex-parent-thread-id" in headers:
        return headers.get("thread-id") or "subagent"
    return headers.get("x-claude-code-agent-id", "")


def _asks_for_compaction(caller: Caller, prompt: Prompt, turn: list[str]) -> bool:
    if prompt.setting("compaction") or "x-claude-code-compaction" in caller.headers:
        return True
    return any(request in text for text in turn for request in _COMPACTION_REQUESTS)


def _asks_for_title(output_format: Any) -> bool:
    try:
        return list(output_format["schema"]["properties"]) == ["title"]
    except (TypeError, KeyError):
        return False
