"""What a client passes on outside the typed text: the person's words, mode and choice of model."""

import re
from collections.abc import Iterator

from proxy.prompt.prompt import Prompt
from proxy.prompt.turn import tool_called
from routing_rules.classifier import typed_text
from routing_rules.patterns import Pattern

_END_BYTES, _READ_CHARACTERS = 400, 4000
_MAY_QUOTE = re.compile(rb"[Uu]ser|<feedback>|<answer>")
_ASKING_TOOL = re.compile(r"(?:^|_)ask(?:_|$|user)|question|human|clarif|user_?input")
_QUOTE = re.compile(
    r"<(?P<tag>(?:user_)?(?:feedback|message|answer|response))>(?P<tagged>.*?)(?:</(?P=tag)>|\Z)"
    r"|\b[Uu]ser(?:'s)? (?:has )?(?:said|says|replied|answered|responded|wrote|sent a new message"
    r"|provided|feedback|response|reply|message)[^:\n]{0,60}:\s*(?!\s|<\w+>)"
    r"(?P<said>.*?)(?:\n\nIMPORTANT:|</system-reminder>|\Z)",
    re.DOTALL,
)
_ANSWERS = re.compile(r'"="(.*?)"(?=[\s,.]|$)', re.DOTALL)
"""In a result that repeats each question before its answer."""
_APPROVAL = Pattern(
    r"\A\W*(?:(?:the|user|has|have|plan|your|was|is|been) )*(?:approved|accepted)\b"
)
# A notice starts a line or its tag, unlike a project's instructions that speak of the mode.
_NOTICE = r"(?m)(?:^|>)[ \t]*(?:#+ |critical: )?"
_PLAN_MODE_ON = Pattern(
    rf"{_NOTICE}(?:plan mode (?:is |still |is still )?(?:active|on\b|enabled)"
    r"|(?:re-)?enter(?:ed|ing) plan mode|you are (?:now |currently )?in plan(?:ning)? mode"
    r"|current mode\s+plan\b)|mode>#* ?plan\b"
)
_PLAN_MODE_OFF = Pattern(
    rf"{_NOTICE}(?:(?:you have )?exited plan mode|your operational mode has changed from plan"
    r"|you are no longer in plan|plan mode (?:is )?(?:off|ended|disabled)"
    r"|collaboration mode: default|current mode\s+act\b)"
)
_MODEL_COMMAND = Pattern(r"<command-name>/model<|<local-command-stdout>Set model to")


def words_in_results(prompt: Prompt) -> Iterator[str]:
    """What the newest tool results say that the person has said, or has agreed to."""
    for number, tool, text in _results_about_the_person(prompt):
        if "plan" in tool and _APPROVAL.matches(text):
            yield _input_of(prompt, number) or text
        elif answers := _ANSWERS.findall(text) if "question" in tool else ():
            yield "\n".join(answers)
        elif found := _QUOTE.search(text):
            yield (found["tagged"] or found["said"] or "").strip()
        elif _ASKING_TOOL.search(tool):
            yield text


def is_in_plan_mode(prompt: Prompt, was: bool) -> bool:
    """Clients announce the mode only now and then, so it lasts until they announce its end."""
    for _, tool, text in _results_about_the_person(prompt):
        # Any file can hold those words, so only a plan tool or a client's reminder counts.
        if "plan" in tool or not tool:
            was = not _APPROVAL.matches(text) and _mode_after(text, was)
    for role, text in _texts_of_turn(prompt):
        if _mode_after(text, was) != was:
            typed = typed_text(text) if role == "user" else ""
            was = _mode_after(text.replace(typed, "") if typed else text, was)
    return was


def ran_model_command(prompt: Prompt) -> bool:
    return any(_MODEL_COMMAND.matches(text) for _, text in _texts_of_turn(prompt))


def _mode_after(notice: str, was: bool) -> bool:
    return not _PLAN_MODE_OFF.matches(notice) and (was or _PLAN_MODE_ON.matches(notice))


def _texts_of_turn(prompt: Prompt) -> Iterator[tuple[str, str]]:
    """Each with its message's role."""
    for section in range(prompt.newest_turn, len(prompt.sections)):
        yield from ((prompt.sections[section].role, text) for text in prompt.texts(section))


def _results_about_the_person(prompt: Prompt) -> Iterator[tuple[int, str, str]]:
    """The number, tool and text of each. A reminder that closes a result comes with no tool."""
    for number in range(prompt.starts[prompt.newest_turn], len(prompt.blocks)):
        if span := prompt.blocks[number].content_span:
            start, end = prompt.in_body(number, span)
            tool = (tool_called(prompt, number) or "unknown").lower()
            opens = _MAY_QUOTE.search(prompt.body, start, min(start + _END_BYTES, end))
            if opens or "plan" in tool or _ASKING_TOOL.search(tool):
                yield number, tool, _text_in(prompt.value_in(number, span))[:_READ_CHARACTERS]
            if prompt.body.find(b"</system-reminder>", max(start, end - _END_BYTES), end) > 0:
                text = _text_in(prompt.value_in(number, span)).rstrip()
                _, tag, reminder = f"\n{text}".rpartition("\n<system-reminder>")
                if tag and reminder.endswith("</system-reminder>"):
                    yield number, "", reminder[:_READ_CHARACTERS]


def _input_of(prompt: Prompt, result: int) -> str:
    """The text in the input of the call that a result answers."""
    tool_id = prompt.blocks[result].tool_id
    for number in range(result - 1, prompt.previous_end, -1):
        if (block := prompt.blocks[number]).call and block.tool_id == tool_id:
            arguments = prompt.value_in(number, block.span).get("input")
            values = arguments.values() if isinstance(arguments, dict) else ()
            return "\n".join(value for value in values if isinstance(value, str))
    return ""


def _text_in(content: str | list[dict[str, object]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(text for part in content if isinstance(text := part.get("text"), str))
