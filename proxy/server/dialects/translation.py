"""Turns an OpenAI request into a Messages one. docs/openai.md has the table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from proxy import exact
from proxy.exact import Json, present
from proxy.server.dialects.conversation import ANTHROPIC_FORMAT, TurnBuilder, text_block
from proxy.server.dialects.enforcement import Caution, Enforcement
from proxy.server.dialects.errors import InvalidRequestError
from proxy.server.dialects.fields import Fields
from proxy.server.dialects.seals import Fingerprint
from proxy.server.dialects.tools import WEB_SEARCH, ClientTool, ToolTable, body_of
from routing_rules.loader import RuleSet
from routing_rules.models import Capabilities
from routing_rules.vocabulary import AUTO

_DEFAULT_MAX_TOKENS = 64_000
_ANTHROPIC_MODES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_NO_SUCH_TOOL = "asks for a tool that is not in `tools`, or that only OpenAI can run"
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_WITHOUT_EFFECT_ON_THE_ANSWER = frozenset(
    {
        "client_metadata",
        "include",
        "metadata",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "store",
        "stream_options",
        "user",
    }
)


@dataclass(frozen=True, slots=True)
class ModelSupport:
    max_tokens: int
    efforts: frozenset[str]
    adaptive_thinking: bool
    forced_tool_choice: bool
    sampling: bool
    system_role: bool
    standard_schemas_only: bool = False


def offered_models(rule_set: RuleSet) -> list[str]:
    return [AUTO, *rule_set.rules.tiers, *rule_set.rules.tiers.values()]


def support_for(name: str, rule_set: RuleSet) -> ModelSupport:
    """What every model that the name can stand for accepts. An unknown model promises nothing."""
    rules = rule_set.rules
    names = [rules.baseline_model(name), *(rules.tiers.values() if name.lower() == AUTO else ())]
    models = [rule_set.catalogue.get(each) or Capabilities() for each in names]
    return ModelSupport(
        max_tokens=min(model.max_output for model in models),
        efforts=frozenset.intersection(*(frozenset(model.efforts) for model in models)),
        adaptive_thinking=all("adaptive" in model.thinking_types for model in models),
        forced_tool_choice=all(model.forced_tool_choice for model in models),
        sampling=all(model.sampling and not model.thinks_by_default for model in models),
        system_role=all(model.system_messages for model in models),
        standard_schemas_only=any(model.standard_schemas_only for model in models),
    )


@dataclass(slots=True)
class OpenAIRequest:
    """A request in either of OpenAI's dialects, read into one form."""

    request: Fields
    """The client's request, for the parameters that both dialects spell alike."""
    output_format: Fields
    max_tokens: int | None
    effort: str | None
    show_thinking: bool
    uses_functions: bool = False
    conversation: TurnBuilder = field(default_factory=TurnBuilder)
    tool_table: ToolTable = field(default_factory=ToolTable)
    stop_sequences: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def refuse_any(request: Fields, problems: Mapping[str, str]) -> None:
    for name, problem in problems.items():
        if request.any(name):
            raise request.refusal(name, problem)


@dataclass(frozen=True, slots=True)
class Translation:
    body: bytes
    prefix: Fingerprint
    """Of the whole prompt, for sealing the reply's thinking."""
    adapted: list[str]
    """The parameters that were changed or left out."""


def translate(
    parsed: OpenAIRequest, model: ModelSupport, caution: Caution = Caution.PUBLISHED_LIMITS
) -> Translation:
    changes = parsed.request.adapted
    enforcement = Enforcement(caution, changes, standard_only=model.standard_schemas_only)
    parameters = _Parameters(parsed, model, enforcement)
    settings = parameters.settings()
    tools = [enforcement.tool(definition) for definition in parsed.tool_table.definitions]
    system = parsed.conversation.system + [text_block(note) for note in parameters.notes]
    prefix = Fingerprint()
    for section, blocks in (("tools", tools), ("preamble", system)):
        for block in blocks:
            prefix.add(section, block)
    messages = parsed.conversation.messages(prefix, system_role=model.system_role)
    body = settings | present(tools=tools or None, system=system or None, messages=messages)
    ignored = [n for n in parsed.request.unread() if n not in _WITHOUT_EFFECT_ON_THE_ANSWER]
    adapted = parameters.adapted + changes + parsed.conversation.adapted
    adapted += parsed.tool_table.left_out + parsed.left_out + ignored
    return Translation(exact.encode(body), prefix, adapted)


class _Parameters:
    def __init__(
        self, parsed: OpenAIRequest, model: ModelSupport, enforcement: Enforcement
    ) -> None:
        self._parsed = parsed
        self._request = parsed.request
        self._model = model
        self._enforcement = enforcement
        self.adapted: list[str] = []
        self.notes: list[str] = []
        """Words in place of parameters. They end `system`: after the last turn they would be
        missing from the next request's history, and no request would read the cache."""

    def settings(self) -> Json:
        thinking = self._thinking()
        return present(
            model=self._request.need("model", str),
            max_tokens=self._max_tokens(),
            stream=self._request.get("stream", bool) or None,
            thinking=thinking,
            output_config=present(effort=self._effort(), format=self._format()) or None,
            tool_choice=self._tool_choice(),
            stop_sequences=self._stop_sequences() or None,
            **self._sampling(accepted=self._model.sampling and thinking is None),
        )

    def _max_tokens(self) -> int:
        asked, most = self._parsed.max_tokens, self._model.max_tokens
        if asked is None:
            return min(_DEFAULT_MAX_TOKENS, most)
        if asked < 1:
            raise InvalidRequestError(None, "the limit on output tokens must be at least 1")
        if asked > most:
            self.adapted.append("max_tokens")
            return most
        return asked

    def _thinking(self) -> Json | None:
        if not self._model.adaptive_thinking or self._parsed.effort == "none":
            return None
        if self._parsed.show_thinking:
            return {"type": "adaptive", "display": "summarized"}
        return {"type": "adaptive"} if self._parsed.effort else None

    def _effort(self) -> str | None:
        asked = self._parsed.effort
        if asked is None or asked in self._model.efforts:
            return asked
        if asked not in _EFFORTS:
            problem = f"the reasoning effort must be one of {', '.join(_EFFORTS)}"
            raise InvalidRequestError(None, problem)
        self.adapted.append("reasoning_effort")
        return min(
            (level for level in _EFFORTS if level in self._model.efforts),
            key=lambda level: abs(_EFFORTS.index(level) - _EFFORTS.index(asked)),
            default=None,
        )

    def _format(self) -> Json | None:
        form = self._parsed.output_format
        match form.get("type", str):
            case None | "text":
                return None
            case "json_schema":
                schema = body_of(form, "json_schema").need("schema", dict)
                if (enforced := self._enforcement.output_schema(schema)) is not None:
                    return {"type": "json_schema", "schema": enforced}
                self.notes.append(
                    "Answer with JSON and nothing else, not in Markdown."
                    f" It must match this JSON Schema: {exact.encode(schema).decode()}"
                )
                return None
            case "json_object":
                self.adapted.append("json_object")
                self.notes.append("Answer with one JSON object and nothing else, not in Markdown.")
                return None
        raise form.unsupported("type")

    def _stop_sequences(self) -> list[str]:
        # Claude refuses a sequence that is only white space.
        usable = [sequence for sequence in self._parsed.stop_sequences if sequence.strip()]
        if usable != self._parsed.stop_sequences:
            self.adapted.append("stop")
        return usable

    def _sampling(self, *, accepted: bool) -> Json:
        kept: Json = {}
        for name in ("temperature", "top_p"):
            value = self._request.any(name)
            if value is None:
                continue
            if type(value) not in (int, msgspec.Raw):
                raise self._request.refusal(name, "must be a number")
            # The models that take these take one at a time, and no temperature above 1.
            if accepted and not kept and 0 <= float(exact.encode(value)) <= 1:
                kept[name] = value
            else:
                self.adapted.append(name)
        return kept

    def _tool_choice(self) -> Json | None:
        uses_functions = self._parsed.uses_functions
        mode, names = (_read_function_call if uses_functions else _read_tool_choice)(self._request)
        one_call = self._request.get("parallel_tool_calls", bool) is False or uses_functions
        if isinstance(given := self._request.any("tool_choice"), dict):
            one_call |= given.get("disable_parallel_tool_use") is True
        declared = {tool["name"] for tool in self._parsed.tool_table.definitions}
        if uses_functions and not declared.issuperset(names):
            raise InvalidRequestError(
                "function_call", "names a function that is not in `functions`"
            )
        if not declared.issuperset(names) or (mode == "required" and not declared):
            raise InvalidRequestError("tool_choice", _NO_SUCH_TOOL)
        if not declared:
            return None
        if mode == "none":
            return {"type": "none"}
        choice = {"type": "auto"}
        if mode == "required" and len(names) <= 1 and self._model.forced_tool_choice:
            choice = {"type": "tool", "name": names[0]} if names else {"type": "any"}
        elif mode == "required" or names:
            self.adapted.append("tool_choice")
            self.notes.append(_tool_choice_in_words(mode, names))
        if one_call:
            return {**choice, "disable_parallel_tool_use": True}
        return None if choice["type"] == "auto" else choice


def _read_function_call(request: Fields) -> tuple[str, list[str]]:
    """The older form of `tool_choice`."""
    if (choice := request.any("function_call") or "auto") in ("auto", "none"):
        return choice, []
    return "required", [ClientTool(request.child("function_call").need("name", str)).upstream_name]


def _read_tool_choice(request: Fields) -> tuple[str, list[str]]:
    """`auto`, `none` or `required`, and the tools that the choice is limited to."""
    choice = request.any("tool_choice") or "auto"
    if choice in ("auto", "none", "required"):
        return choice, []
    if not isinstance(choice, dict):
        raise request.unsupported("tool_choice")
    named = request.child("tool_choice")
    kind = named.need("type", str)
    if kind in _ANTHROPIC_MODES:
        request.note_adapted(ANTHROPIC_FORMAT)
        names = [ClientTool(named.need("name", str)).upstream_name] if kind == "tool" else []
        return _ANTHROPIC_MODES[kind], names
    if kind != "allowed_tools":
        if (name := _chosen_name(named)) is None:
            raise named.refusal("type", f"asks for {kind!r:.60}, a tool that only OpenAI can run")
        return "required", [name]
    allowed = body_of(named, "allowed_tools")
    chosen = [_chosen_name(tool) for tool in allowed.children("tools")]
    names, mode = [name for name in chosen if name], allowed.get("mode", str) or "auto"
    if chosen and not names and mode == "required":
        raise InvalidRequestError("tool_choice", _NO_SUCH_TOOL)
    return mode if names else "none", names


def _chosen_name(choice: Fields) -> str | None:
    """None for a hosted tool that Claude lacks."""
    kind = choice.need("type", str)
    if kind.startswith("web_search"):
        return WEB_SEARCH
    if kind not in ("function", "custom"):
        return None
    spec = body_of(choice, kind)
    return ClientTool(spec.need("name", str), spec.get("namespace", str)).upstream_name


def _tool_choice_in_words(mode: str, names: list[str]) -> str:
    tools = " or ".join(f"`{name}`" for name in names)
    if mode == "required":
        return f"You must answer by calling {f'the tool {tools}' if names else 'a tool'}."
    return f"Call no tool other than {tools}."
