"""A request as the classifier and the rules see it."""

import json

from proxy.planning.context import RequestContext
from proxy.prompt.clients import CODING_CLIENTS
from proxy.prompt.prompt import SYSTEM, TOOLS, Prompt
from routing_rules.classifier import Setting
from routing_rules.matching import Facts
from routing_rules.vocabulary import TaskClass

_CALLS_NAMED = 200


def setting_of(context: RequestContext) -> Setting:
    prompt = context.prompt
    # A history can hold tool calls without the tools' definitions.
    tools = prompt.tool_names or list({b.name: 0 for b in prompt.blocks[-_CALLS_NAMED:] if b.call})
    is_coding = context.caller.client in CODING_CLIENTS
    return Setting("\n".join(prompt.texts(SYSTEM)), tools, is_coding, _answer_schema(prompt))


def facts_of(context: RequestContext, task_class: TaskClass, typed: str) -> Facts:
    prompt, caller, model = context.prompt, context.caller, context.known(context.requested)
    has_conditions = (
        context.rules.rules or context.rules.trim.when.system or context.rules.shadow.when.system
    )
    return Facts(
        task_class,
        typed,
        caller.headers,
        prompt.model,
        prompt.tool_names,
        context.prompt_tokens,
        system="\n".join(prompt.texts(SYSTEM)) if has_conditions else "",
        effort=context.effort_on(model),
        client=caller.client,
        key=caller.key,
        team=caller.team,
        project=caller.project,
        workload=context.workload,
        requested_tier=context.ruleset.catalogue.tier_of(model.id) if model else "",
    )


def _answer_schema(prompt: Prompt) -> str:
    """The schema of the output format, or of the one tool that the model is made to call."""
    if schema := prompt.option("output_config", "format") or prompt.setting("output_format"):
        return json.dumps(schema, ensure_ascii=False)
    tools, name = prompt.sections[TOOLS].blocks, prompt.option("tool_choice", "name")
    is_only_choice = len(tools) == 1 and prompt.option("tool_choice", "type") == "any"
    for number, tool in enumerate(tools):
        if is_only_choice or tool.name == name:
            return prompt.body[slice(*prompt.in_body(number, tool.span))].decode(errors="replace")
    return ""
