"""Refuses the settings that a model does not accept."""

from proxy.simulator import betas, schemas
from proxy.simulator.assumptions import Assumptions
from proxy.simulator.request import ParsedRequest
from proxy.simulator.wire import Json, Refusal, field

_VERSION_WITHOUT_SAMPLING = "2026-10-21"
_SAMPLING_DEFAULTS = {"temperature": 1, "top_p": 1, "top_k": None}
_MIN_THINKING_BUDGET = 1024


def check_parameters(
    request: ParsedRequest, known_betas: frozenset[str], assumptions: Assumptions
) -> None:
    _check_betas(request, known_betas, assumptions)
    _check_effort(request)
    _check_thinking(request)
    _check_block_binding(request, assumptions)
    _check_sampling(request)
    _check_tools(request)
    _check_schemas(request)
    _check_service(request)
    _check_context_management(request)


def check_max_tokens(request: ParsedRequest) -> None:
    limit = field(request.params, "max_tokens", int, required=True)
    if limit < 0:
        raise Refusal("max_tokens: Input should be greater than or equal to 0")
    if limit > request.spec.max_output:
        raise Refusal(
            f"max_tokens: {limit} > {request.spec.max_output}, which is the maximum allowed "
            f"number of output tokens for {request.spec.id}"
        )
    if limit == 0:
        conflicts = {
            "stream": request.params.get("stream"),
            "thinking.type.enabled": request.thinking_type == "enabled",
            "output_config.format": request.option("output_config", "format"),
            "forced tool_choice": request.forces_tool,
        }
        for name, present in conflicts.items():
            if present:
                raise Refusal(f"max_tokens: 0 cannot be used with {name}")
    if request.thinking_type == "enabled" and request.option("thinking", "budget_tokens") >= limit:
        raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`")


def _check_betas(request: ParsedRequest, known: frozenset[str], assumptions: Assumptions) -> None:
    if unknown := request.betas - known:
        names = ", ".join(f"`{name}`" for name in sorted(unknown))
        raise Refusal(f"Unexpected value(s) {names} for the `anthropic-beta` header")
    for name, enabling in betas.FOR_FIELD.items():
        if name in request.params and not enabling & request.betas:
            raise Refusal(f"{name}: Extra inputs are not permitted")
    if (
        betas.LONG_CONTEXT in request.betas
        and request.spec.id.startswith("claude-haiku-4-5")
        and not assumptions.haiku_4_5_accepts_1m_beta
    ):
        raise Refusal("The long context beta is not available for this model")


def _check_effort(request: ParsedRequest) -> None:
    model = request.spec
    per_message = {message.effort for message in request.conversation.messages} - {None}
    if per_message and not model.per_message_effort:
        raise Refusal("messages: this model does not support per-message output_config.effort")
    if per_message and not betas.PER_MESSAGE_EFFORT & request.betas:
        raise Refusal("messages.output_config: Extra inputs are not permitted")
    for effort in (request.option("output_config", "effort"), *per_message):
        if effort is not None and effort not in model.efforts:
            raise Refusal(f"output_config.effort: this model does not support effort {effort!r}")
    if not model.thinks_by_default or request.thinking_type not in ("disabled", "between_tools"):
        return
    if model.per_message_effort and request.effort in ("xhigh", "max"):
        raise Refusal(f"thinking.type.{request.thinking_type} needs effort 'high' or below")
    if model.prefix_check != "none" and per_message - {request.effort}:
        raise Refusal(f"effort cannot change with thinking.type.{request.thinking_type}")


def _check_thinking(request: ParsedRequest) -> None:
    thinking = request.params.get("thinking")
    if thinking is None:
        return
    kind = field(thinking, "type", str, "thinking.", required=True)
    if kind not in request.spec.thinking_types:
        raise Refusal(f"thinking.type: {kind} thinking is not supported on this model")
    if kind == "between_tools" and len(thinking) > 1:
        raise Refusal("thinking.between_tools: Extra inputs are not permitted")
    if kind == "enabled":
        budget = field(thinking, "budget_tokens", int, "thinking.", required=True)
        if budget < _MIN_THINKING_BUDGET:
            raise Refusal("thinking.budget_tokens: Input should be greater than or equal to 1024")


def _check_block_binding(request: ParsedRequest, assumptions: Assumptions) -> None:
    binding = field(request.params.get("thinking") or {}, "block_binding", dict, "thinking.")
    if binding is None:
        return
    if (
        betas.BINDING_CONTROLS not in request.betas
        or request.thinking_type == "disabled"
        or not assumptions.drop_block_supported
    ):
        raise Refusal("thinking.block_binding: Extra inputs are not permitted")
    if binding.get("prefix_mismatch_behavior") not in (None, "error", "drop_block"):
        raise Refusal(
            "thinking.block_binding.prefix_mismatch_behavior: "
            "Input should be 'error' or 'drop_block'"
        )


def _check_sampling(request: ParsedRequest) -> None:
    for name, default in _SAMPLING_DEFAULTS.items():
        if name not in request.params:
            continue
        if request.headers.get("anthropic-version") == _VERSION_WITHOUT_SAMPLING:
            raise Refusal(f"{name}: Extra inputs are not permitted")
        if request.params[name] == default:
            continue
        if not request.spec.sampling:
            raise Refusal(f"`{name}` is not supported on this model")
        if request.thinking_type != "disabled":
            raise Refusal(f"`{name}` may not be changed when thinking is enabled")


def _check_tools(request: ParsedRequest) -> None:
    tools = request.conversation.tools
    if request.forces_tool and not request.spec.forced_tool_choice:
        raise Refusal("tool_choice: forced tool use is not supported on this model")
    if request.forces_tool and request.thinking_type == "enabled":
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use")
    if tools and not any(tool.markable for tool in tools):
        raise Refusal("tools: At least one tool must have defer_loading=false")
    for tool in tools:
        if tool.type.startswith("computer_") and tool.type not in request.spec.computer_tools:
            raise Refusal(f"'{request.spec.id}' does not support tool types: {tool.type}")


def _check_schemas(request: ParsedRequest) -> None:
    form = field(request.params.get("output_config") or {}, "format", dict, "output_config.")
    schemas.check_totals(
        [tool.grammar for tool in request.conversation.tools if tool.grammar],
        schemas.read_grammar(form.get("schema"), "output_config.format.schema") if form else None,
        standard_only=request.spec.standard_schemas_only,
    )


def _check_service(request: ParsedRequest) -> None:
    if request.params.get("speed") == "fast" and request.spec.fast_mode == "no":
        raise Refusal(f"speed: '{request.spec.id}' does not support fast mode")
    if "inference_geo" in request.params and not request.spec.inference_geo:
        raise Refusal(f"inference_geo: not supported on '{request.spec.id}'")
    if request.params.get("fallbacks") and request.spec.id.startswith("claude-haiku"):
        raise Refusal(f"fallbacks: not supported on '{request.spec.id}'")


def _check_context_management(request: ParsedRequest) -> None:
    management: Json = request.params.get("context_management") or {}
    edits = field(management, "edits", list, "context_management.") or []
    kinds = [edit.get("type") for edit in edits if isinstance(edit, dict)]
    on_demand = "compaction" in request.params
    if on_demand and management:
        raise Refusal("compaction: cannot be used with context_management")
    if (on_demand or "compact_20260112" in kinds) and not request.spec.compaction:
        raise Refusal(f"'{request.spec.id}' does not support compaction")
    if "clear_thinking_20251015" in kinds and request.thinking_type == "disabled":
        raise Refusal("`clear_thinking_20251015` strategy requires `thinking` to be enabled")
    if "clear_thinking_20251015" in kinds[1:]:
        raise Refusal("context_management.edits: `clear_thinking_20251015` must come first")
