"""Which results and inputs a trim may touch, and what that does to the thinking after them."""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from proxy.planning.context import RequestContext
from proxy.planning.state import Task
from proxy.prompt.blocks import EDIT_TOOLS, THINKING, Block
from proxy.prompt.prompt import FIRST_MESSAGE, Prompt
from proxy.prompt.render import drops_unbound_thinking
from proxy.prompt.trims import Result, Trim, Trimmed
from proxy.prompt.turn import in_tool_loop

_CLEARING_EDITS = ("clear_tool_uses", "compact_")
_WORKING_ANSWERS = 5
"""The latest, whose calls and results stay when the rest of the current task's may go."""
_HOT_ANSWERS = 40
"""A file that has gone unused for longer is no longer being worked on."""


class Stale(NamedTuple):
    """What nothing still needs, oldest first."""

    results: list[Result]
    inputs: list[Result]
    """Those whose call's input it is."""

    @property
    def first_unbound_answer(self) -> int:
        """The first whose thinking would no longer match. Thinking may follow a call directly."""
        after_results = (result.answer + 1 for result in self.results[:1])
        return min((*after_results, *(result.answer for result in self.inputs[:1])))


def repeats(context: RequestContext, results: Sequence[Result]) -> list[tuple[bytes, bytes]]:
    """New results that say nothing new, each with the one that is still there in full."""
    prompt, trimmed = context.prompt, context.recorded.trimmed
    # The provider could clear the target, and we would never know.
    if any(edit in repr(prompt.setting("context_management")) for edit in _CLEARING_EDITS):
        return []
    # The model sees nothing from before a compaction block, though the client still sends it.
    start = max((n for n, b in enumerate(prompt.blocks) if b.kind == "compaction"), default=0)
    failed_edits = _failed_edits(prompt)
    whole: dict[bytes, Result] = {}
    pairs = []
    for result in results:
        is_cut = result.name in trimmed.cleared or result.name in trimmed.references
        if is_cut or result.number < start:
            continue
        target = whole.setdefault(result.block.content, result)
        if result.answer < prompt.answers or target.name == result.name:
            continue
        # After a failed edit the model is looking again on purpose.
        looks_again = bisect(failed_edits, target.number) < bisect(failed_edits, result.number - 1)
        if not looks_again and _may_go(context, result, result.block):
            pairs.append((result.name, target.name))
    return pairs


def find_stale(
    context: RequestContext, trimmed: Trimmed, task: Task, results: Sequence[Result], is_long: bool
) -> Stale:
    """What is from before the current task or, in a long prompt, from early in it."""
    prompt, policy = context.prompt, context.rules.trim
    spoken = [i for i, section in enumerate(prompt.sections) if section.role != "system"]
    recent = prompt.starts[max(spoken[-policy.keep_messages :][0], FIRST_MESSAGE)]
    last = max(task.started, prompt.answers - _WORKING_ANSWERS) if is_long else task.started
    old = [r for r in results if r.number < recent and r.answer <= min(last, prompt.answers - 1)]
    cleared = _stale_results(context, trimmed, old, _last_reads_of_hot_files(context, results))
    if not policy.inputs:
        return Stale(cleared, [])
    needed = _edits_since_kept_reads(results, {*trimmed.cleared, *(r.name for r in cleared)})
    inputs = [
        result
        for result in old
        if result.name not in trimmed.inputs
        and result.name not in needed
        and _may_go(context, result, result.call)
    ]
    return Stale(cleared, inputs)


def _stale_results(
    context: RequestContext, trimmed: Trimmed, old: Sequence[Result], hot: set[bytes]
) -> list[Result]:
    stale = {
        result.name: result
        for result in old
        if result.name not in trimmed.cleared
        and result.name not in hot
        and _may_go(context, result, result.block)
    }
    needed = {target for name, target in trimmed.references.items() if name not in stale}
    unneeded = stale.keys() - needed
    # A reference goes only with its target, since it is already short.
    return [
        result
        for name, result in stale.items()
        if name in unneeded and trimmed.references.get(name, name) in unneeded
    ]


def _edits_since_kept_reads(results: Sequence[Result], cleared: set[bytes]) -> set[bytes]:
    """Without these, the model would take an outdated read for the file as it is."""
    since: dict[bytes, list[bytes]] = {}
    for result in results:
        call = result.call
        if call.access == "read" and not result.block.failed and result.name not in cleared:
            since[call.file] = []
        elif call.access == "edit" and call.file in since:
            since[call.file].append(result.name)
    return {name for names in since.values() for name in names}


def with_thinking_removed(prompt: Prompt, trim: Trim, begin: int) -> Trim | None:
    """The trim, removing the thinking from answer `begin` on. None if that cannot be done now."""
    end = prompt.answers + 1
    open_turn = max(_start_of_open_turn(prompt), begin)
    is_open = any(map(any, _thinking_by_answer(prompt, open_turn, end)))
    if is_open:
        if not drops_unbound_thinking(prompt):
            return None
        end = open_turn
    if any(kinds and all(kinds) for kinds in _thinking_by_answer(prompt, begin, end)):
        return None  # A message of nothing but thinking cannot lose it.
    return replace(trim, without_thinking=(begin, end), drop_block=is_open)


def _may_go(context: RequestContext, result: Result, part: Block) -> bool:
    """`part` is the result's own block, or its call."""
    policy = context.rules.trim
    return (
        part.tokens * context.scale >= policy.min_tokens
        and not result.block.nested_ttls
        and not result.block.from_user
        and not policy.keeps(result.call.name)
    )


def _last_reads_of_hot_files(context: RequestContext, results: Sequence[Result]) -> set[bytes]:
    threshold, since = context.rules.trim.keep_hot_files, context.prompt.answers - _HOT_ANSWERS
    uses = Counter(result.call.file for result in results if result.call.file)
    in_use = {result.call.file for result in results if result.answer > since}
    last_reads = {
        result.call.file: result.name
        for result in results
        if result.call.access == "read" and not result.block.failed and result.call.file in in_use
    }
    return {name for file, name in last_reads.items() if 0 < threshold <= uses[file]}


def _failed_edits(prompt: Prompt) -> list[int]:
    edits = {
        block.tool_id
        for block in prompt.blocks
        if block.call and block.access != "read" and EDIT_TOOLS.search(block.name.lower())
    }
    return [n for n, block in enumerate(prompt.blocks) if block.failed and block.tool_id in edits]


def _start_of_open_turn(prompt: Prompt) -> int:
    """The first answer that must keep its thinking, which outside a tool loop is still to come."""
    answer = prompt.answers + 1
    if not in_tool_loop(prompt):
        return answer
    if prompt.option("thinking", "type") != "enabled":
        return prompt.answers
    # With manual thinking, the whole loop is one turn that has to begin with its thinking.
    for section in reversed(prompt.answer_sections):
        if not any(block.kind == "tool_use" for block in prompt.sections[section].blocks):
            break
        answer -= 1
    return answer


def _thinking_by_answer(prompt: Prompt, begin: int, end: int) -> list[list[bool]]:
    sections = prompt.answer_sections[begin - 1 : end - 1]
    return [[block.kind in THINKING for block in prompt.sections[s].blocks] for s in sections]
