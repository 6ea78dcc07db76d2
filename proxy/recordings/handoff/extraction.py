"""Extracting a handoff from a conversation, with no model."""

import re
from collections.abc import Iterable, Sequence

from proxy.recordings.handoff import steps
from proxy.recordings.handoff.document import Handoff, clipped, from_markdown, line
from proxy.recordings.handoff.history import Event, Said, Step
from proxy.recordings.handoff.steps import IN_PROGRESS, Tasks
from routing_rules.classifier.typed import typed_text

_LONGEST_GOAL = 2_400
_LONGEST_STOP = 1_400
_LONGEST_ITEM = 300
_SHORTEST_GOAL = 20
_LAST_STEPS = 5
_RECENT_REQUESTS = 10
"""Older ones are kept only if they read as lasting instructions."""
_SUMMARY = "This session is being continued from"
_ASSENT = re.compile(
    r"(?:\W*(?:yes|yeah|yep|y|ok|okay|sure|please|thanks|thank you|go on|go ahead|continue|do it"
    r"|proceed|great|good|hi|hello)\b)+\W*",
    re.IGNORECASE,
)
_BARE_COMMAND = re.compile(r"(?:/[\w:-]*)?")
_STANDING = re.compile(
    r"\b(?:always|never|must|make sure|from now on)\b|(?<!\bI )\b(?:don't|do not)\b", re.I
)
_DECISION = re.compile(
    r"\b(?:decided|decision|chose|opted|go(?:ing)? with|settled on|root cause|turns out|on purpose"
    r"|the (?:real |actual )?(?:problem|issue|bug|cause|fix) (?:is|was) (?:that|to|in|because|with)"
    r"|deliberately|intentionally|(?:I'll|I will|we'll|we should) \w+ .{5,120}"
    r"(?:instead|rather than|because|since))\b",
    re.IGNORECASE,
)
_PADDING = re.compile(
    r"\*\*|^#+ +(?:Summary\b:?)?|^(?:Perfect|Great|Excellent|Done)[!.]|\bLet(?: me|'s) [^\n.]*[:.]",
    re.MULTILINE,
)
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z`*])|\n+")
_ANSWER = re.compile(r'"([^"\n]{1,500})"="([^"\n]{1,500})"')
_REASON_GIVEN = re.compile(r"the user said:\s*(.+)", re.DOTALL)


def extract(events: Sequence[Event], conversation: str, at: float) -> Handoff:
    reader = _Reader(Handoff(conversation=conversation, at=at))
    for event in events:
        if isinstance(event, Step):
            reader.take_step(event)
        elif event.role == "user":
            reader.take_user(event.text)
        else:
            reader.take_assistant(event.text)
    return reader.finish(events)


class _Reader:
    def __init__(self, handoff: Handoff) -> None:
        self._handoff = handoff
        self._tasks = Tasks()
        self._files = steps.FileActivity()
        self._failures = steps.Failures()
        self._changes: list[str] = []
        self._requests: list[str] = []
        self._summary = self._last_words = ""
        self._has_unlisted_edits = False

    def take_user(self, text: str) -> None:
        if found := from_markdown(text):
            text = self._resume(*found)
        elif text.lstrip().startswith(_SUMMARY):
            self._summary = self._summary or text.strip().partition("\n")[2]
        typed, handoff = typed_text(text), self._handoff
        if typed:
            self._end_turn()
        if _BARE_COMMAND.fullmatch(typed) or _ASSENT.fullmatch(typed[:200]):
            return
        if len(handoff.goal) < _SHORTEST_GOAL and not self._summary:
            handoff.goal = clipped(f"{handoff.goal}\n{typed}", _LONGEST_GOAL)
            self._tasks.read_check_list(typed)
        elif clipped(typed, _LONGEST_GOAL) != handoff.goal:
            self._requests.append(typed)

    def take_assistant(self, text: str) -> None:
        prose = self._last_words = _CODE.sub("", text)
        self._tasks.read_check_list(prose)
        for sentence in _SENTENCE_END.split(prose):
            sentence = line(sentence.replace("**", ""), _LONGEST_ITEM).lstrip("-*# ")
            is_statement = len(sentence) > 40 and not sentence.endswith((":", "?", "|"))
            if is_statement and not sentence.startswith("Let me") and _DECISION.search(sentence):
                self._handoff.decisions.append(sentence)

    def take_step(self, step: Step) -> None:
        result, decisions = step.result or "", self._handoff.decisions
        if result.startswith(steps.DECLINED):
            reason = _REASON_GIVEN.search(result)
            said = f": {reason[1]}" if reason else ""
            decisions.append(line(f"The user declined {steps.describe(step)}{said}", _LONGEST_ITEM))
        elif steps.has_failed(step):
            self._failures.failed(step)
        elif step.tool == "AskUserQuestion":
            for question, answer in _ANSWER.findall(result):
                decisions.append(f"The user chose: {line(answer, 150)} ({line(question, 150)})")
        elif step.tool == "ExitPlanMode" and step.result and (plan := step.argument("plan")):
            decisions.append(line(f"The user approved this plan: {plan}", 2 * _LONGEST_ITEM))
            self._tasks.read_check_list(plan)
        elif self._tasks.take(step):
            self._has_unlisted_edits = False
        else:
            self._failures.worked(step)
            self._has_unlisted_edits |= self._files.take(step)
            if changes := steps.changes_made(step):
                self._changes += changes
                self._has_unlisted_edits = False
        self._last_words = ""

    def finish(self, events: Sequence[Event]) -> Handoff:
        handoff = self._handoff
        handoff.goal = handoff.goal or clipped(self._summary, _LONGEST_GOAL)
        *earlier, latest = _latest(self._requests) or [""]
        handoff.latest_request = clipped(latest, _LONGEST_STOP)
        handoff.instructions = [
            line(clipped(request, _LONGEST_ITEM), _LONGEST_ITEM)
            for number, request in enumerate(earlier)
            if len(earlier) - number <= _RECENT_REQUESTS or _STANDING.search(request)
        ]
        handoff.pending = self._tasks.pending
        handoff.done = _latest([*self._tasks.done, *self._changes])
        handoff.decisions = _latest(handoff.decisions)
        handoff.failed = _latest([*handoff.failed, *self._failures.summaries])
        files: dict[str, str] = {}
        for file in (*self._files.hottest, *handoff.files):
            files.setdefault(file.rpartition(" (")[0] or file, file)
        handoff.files = list(files.values())
        handoff.stopped_at = _stopping_point(events) or handoff.stopped_at
        return handoff

    def _end_turn(self) -> None:
        """Lists edits that no task or commit accounts for, in the agent's closing words."""
        if self._has_unlisted_edits and (words := line(_PADDING.sub("", self._last_words), 160)):
            self._changes.append(words)
        self._has_unlisted_edits, self._last_words = False, ""

    def _resume(self, earlier: Handoff, preamble: str) -> str:
        """Carries on the handoff that a conversation began from, rather than quoting it."""
        handoff = self._handoff
        handoff.goal = handoff.goal or earlier.goal
        self._requests += filter(None, [*earlier.instructions, earlier.latest_request])
        handoff.decisions += earlier.decisions
        handoff.failed += earlier.failed
        handoff.files, handoff.stopped_at = earlier.files, earlier.stopped_at
        for task in earlier.done:
            self._tasks.note(task, "completed")
        for task in earlier.pending:
            status = "in_progress" if task.startswith(IN_PROGRESS) else "pending"
            self._tasks.note(task.removeprefix(IN_PROGRESS), status)
        return preamble


def _latest(items: Iterable[str]) -> list[str]:
    """The items without repeats, each in the place where it last came."""
    return list(dict.fromkeys(reversed(list(items))))[::-1]


def _stopping_point(events: Sequence[Event]) -> str:
    """The agent's last words, and what it did after them."""
    words, after = "", []
    for event in reversed(events):
        if isinstance(event, Said) and event.role == "assistant" and event.text.strip():
            words = event.text
            break
        if isinstance(event, Step):
            outcome = "failed" if steps.has_failed(event) else "done"
            outcome = "no result seen" if event.result is None else outcome
            after.append(f"{steps.describe(event)} ({outcome})")
    calls = f"Last calls: {'; '.join(reversed(after[:_LAST_STEPS]))}" if after else ""
    return clipped(f"{clipped(words, _LONGEST_STOP - len(calls))}\n\n{calls}", _LONGEST_STOP + 2)
