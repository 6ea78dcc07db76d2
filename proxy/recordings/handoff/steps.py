"""What tool calls show: the task list, the files in use, what was changed, and what failed."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from proxy.recordings.handoff.document import line
from proxy.recordings.handoff.history import Step

DECLINED = "The user doesn't want to"

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "absolute_path")
_READS = re.compile("read|view|open|get_file")
_EDITS = re.compile("edit|write|replace|patch|create_file")
_PATCHED = re.compile(r"\*\*\* (?:Add|Update) File: (.+?)(?:\\n|\n|$)")
_CHANGES = re.compile(
    r"(?:^|[_-])(?:create|update|delete|cancel|book|send|modify|merge|exchange|return|transfer)[_-]"
)
_COMMIT = re.compile(r"(?m)^\[\S+ (?:\(root-commit\) )?([0-9a-f]{7,40})\] (.+)")
_FAILED = re.compile(r'\s*(?:error\b|traceback \(|\{\s*"returncode":\s*-?[1-9])', re.IGNORECASE)
# A test run that is piped into another command exits with 0 all the same.
_TESTS_FAILED = re.compile(r"(?m)^(?:--- FAIL: |FAIL\s|FAILED \S|error(?:\[E\d+\]| TS\d+):)")
_NOISE = re.compile(
    r"has not been read yet|modified since read|Sibling tool call|Cancelled: parallel"
    r"|exceeds maximum allowed"
)
_ERROR_LINE = re.compile(
    r"error|fail|fatal|panic|exception|denied|not found|no such|cannot|undefined|\w:\d+:", re.I
)
_PLACE = re.compile(r"\w:\d+|FAIL: |FAILED ")
_WRAPPING = re.compile(
    r"</?tool_use_error>|^(?:Error: )?(?:Exit|Command exited with) code \d+$", re.M
)
_SET_UP = re.compile(r"^(?:cd \S+ *(?:&&|;) *)+| *2>&1| *\| *(?:head|tail)\b[^|;&]*$")
_CHECK = re.compile(
    r"(?:^|[\s/])(pytest|mypy|tsc|jest|vitest|ruff check"
    r"|[\w-]+(?: run)? (?:test|build|lint|check|vet))"
    r"(?=\s|$)((?:'[^']*'|[^|;&>'])*)"
)
_SEARCH = re.compile(r"(?:grep|rg|git grep|which) ")
_NO_OUTPUT = "no output"
_ONE_OFF_FORGOTTEN_AFTER = 30
"""Successful calls after which a single failure is dropped, unless of a test or a build."""
_DECAY = 0.99
"""Applied at each use of any file, so that recently used files rank first."""
IN_PROGRESS = "In progress: "

_LONGEST_TASK = 240
_CHECK_BOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) \[([ xX])\] +(\S.*)")
_TASK_NUMBER = re.compile(r"#(\d+)|\"id\":\s*\"?(\w+)")
_FINISHED = ("completed", "done")
_DROPPED = ("deleted", "cancelled")


def describe(step: Step) -> str:
    if path := step.argument(*_PATH_KEYS):
        return line(f"{step.tool} {path}", 160)
    if command := _command(step):
        return f"`{line(command, 120)}`"
    return line(f"{step.tool} {json.dumps(step.input, ensure_ascii=False)}", 160)


def has_failed(step: Step) -> bool:
    result = step.result or ""
    is_shell = not step.argument(*_PATH_KEYS) and _command(step)
    says_so = _FAILED.match(result) or (is_shell and _TESTS_FAILED.search(result))
    return step.is_error or bool(says_so)


def changes_made(step: Step) -> list[str]:
    """Commits, and calls that changed something other than a file."""
    if _CHANGES.search(step.tool.lower()) and not step.argument(*_PATH_KEYS):
        return [f"Called {describe(step)}"] if step.result is not None else []
    command = repr(step.input)
    is_own = "commit" in command and "git init" not in command  # That would be a scratch one.
    commits = _COMMIT.findall(step.result or "") if is_own else []
    return [line(f"Committed {name[:8]}: {subject}", 160) for name, subject in commits]


class FileActivity:
    def __init__(self) -> None:
        self._uses: dict[str, Counter[str]] = {}
        self._heat: dict[str, float] = {}

    @property
    def hottest(self) -> list[str]:
        def described(path: str) -> str:
            uses = ", ".join(f"{how} {times}x" for how, times in sorted(self._uses[path].items()))
            return f"{path} ({uses})"

        return [described(path) for path in sorted(self._heat, key=lambda p: -self._heat[p])]

    def take(self, step: Step) -> bool:
        """Counts a call's reads and edits, and returns whether it edited a file."""
        tool, path = step.tool.lower(), step.argument(*_PATH_KEYS)
        edited = []
        if path and _EDITS.search(tool) and step.input.get("command") != "view":
            edited = [path]
        elif path and (_READS.search(tool) or _EDITS.search(tool)):
            self._use(path, "read")
        elif "patch" in tool or "apply_patch" in repr(step.input):
            edited = _PATCHED.findall("\n".join(map(str, step.input.values())))
        for each in edited:
            self._use(each, "edited")
        return bool(edited)

    def _use(self, path: str, how: str) -> None:
        path = line(path, 300)
        self._uses.setdefault(path, Counter())[how] += 1
        self._heat = {each: heat * _DECAY for each, heat in self._heat.items()}
        self._heat[path] = self._heat.get(path, 0) + (2 if how == "edited" else 1)


class _Check(NamedTuple):
    runner: str
    targets: set[str]

    def covers(self, other: "_Check") -> bool:
        return self.runner == other.runner and self.targets <= other.targets


@dataclass(slots=True)
class _FailedCall:
    error: str
    times: int
    checks: list[_Check]
    calls_since: int = 0
    is_over: bool = False


class Failures:
    def __init__(self) -> None:
        self._by_call: dict[str, _FailedCall] = {}

    @property
    def summaries(self) -> list[str]:
        """A line for each failure, except those that were fixed within two tries."""
        summaries = []
        for call, failure in sorted(self._by_call.items(), key=lambda each: not each[1].is_over):
            times = f" ({failure.times} times)" if failure.times > 1 else ""
            is_one_off = failure.times == 1 and not failure.checks
            if is_one_off and failure.calls_since > _ONE_OFF_FORGOTTEN_AFTER:
                continue
            if not failure.is_over:
                summaries.append(f"{call} failed{times}: {failure.error}")
            elif failure.times > 2:
                summaries.append(f"{call} works now, after failing{times}: {failure.error}")
        return summaries

    def failed(self, step: Step) -> None:
        error = _gist(step.result or "")
        found_nothing = error == _NO_OUTPUT and _SEARCH.match(_command(step))
        if not (found_nothing or _NOISE.search(error)):
            earlier = self._by_call.pop(call := describe(step), None)
            times = earlier.times + 1 if earlier else 1
            self._by_call[call] = _FailedCall(error, times, _checks(step))

    def worked(self, step: Step) -> None:
        """Marks as fixed the same call, and any test or build that this one covers."""
        if step.result is None:
            return
        call, passed = describe(step), _checks(step)
        for failed_call, failure in self._by_call.items():
            rest = [check for check in failure.checks if not any(p.covers(check) for p in passed)]
            failure.is_over |= failed_call == call or bool(failure.checks and not rest)
            failure.checks = rest
            failure.calls_since += 1


def _command(step: Step) -> str:
    command = step.input.get("command") or step.input.get("cmd") or ""
    text = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    return _SET_UP.sub("", line(text, 2000))


def _checks(step: Step) -> list[_Check]:
    checks = []
    for runner, arguments in _CHECK.findall(_command(step)):
        targets = {word.rstrip("/") for word in arguments.split() if not word.startswith("-")}
        checks.append(_Check(runner, targets - {".", "./..."}))
    return checks


def _gist(error: str) -> str:
    lines = [each.strip() for each in _WRAPPING.sub("", error).splitlines() if each.strip()]
    if any(each.startswith("Traceback (") for each in lines):
        return line(lines[-1], 200)
    error_lines = [each for each in lines if _ERROR_LINE.search(each[:300])]
    error_lines.sort(key=lambda each: not _PLACE.search(each[:300]))
    return line(" | ".join(error_lines[:2] or lines[-2:]), 200) or _NO_OUTPUT


class Tasks:
    def __init__(self) -> None:
        self._statuses: dict[str, str] = {}
        self._numbered: dict[str, str] = {}
        self._details: dict[str, str] = {}

    @property
    def done(self) -> list[str]:
        return [task for task, status in self._statuses.items() if status in _FINISHED]

    @property
    def pending(self) -> list[str]:
        def described(task: str) -> str:
            detail = self._details.get(task)
            return line(f"{task}: {detail}", _LONGEST_TASK) if detail else task

        rest = {t: s for t, s in self._statuses.items() if s not in (*_FINISHED, *_DROPPED)}
        begun = [IN_PROGRESS + described(t) for t, s in rest.items() if s == "in_progress"]
        return begun + [described(t) for t, s in rest.items() if s != "in_progress"]

    def note(self, task: str, status: str) -> None:
        if task := line(task, _LONGEST_TASK):
            self._statuses[task] = status

    def read_check_list(self, text: str) -> None:
        for mark, task in _CHECK_BOX.findall(text):
            self.note(task, "pending" if mark == " " else "completed")

    def take(self, step: Step) -> bool:
        """Applies a call of a task tool, and returns False for any other call."""
        tool = step.tool.lower().replace("_", "")
        if tool in ("todowrite", "updateplan", "writetodos"):
            self._replace(step.input.get("todos") or step.input.get("plan"))
        elif tool == "taskcreate":
            self._create(step)
        elif tool == "taskupdate":
            self._update(step)
        else:
            return False
        return True

    def _replace(self, items: Any) -> None:
        """Takes a whole new list, keeping the tasks that were already finished."""
        if not isinstance(items, list):
            return
        self._statuses = dict.fromkeys(self.done, "completed")
        for item in items:
            if isinstance(item, dict):
                task = item.get("content") or item.get("step") or item.get("description") or ""
                self.note(str(task), str(item.get("status")))

    def _create(self, step: Step) -> None:
        task = line(step.argument("subject", "description"), _LONGEST_TASK)
        found = _TASK_NUMBER.search(step.result or "")
        self._numbered[(found[1] or found[2]) if found else str(len(self._numbered) + 1)] = task
        if step.argument("subject"):
            self._details[task] = step.argument("description")
        self.note(task, "pending")

    def _update(self, step: Step) -> None:
        number = str(step.input.get("taskId", step.input.get("id")))
        task = self._numbered.get(number, "")
        status = step.argument("status") or self._statuses.get(task, "pending")
        if renamed := line(step.argument("subject"), _LONGEST_TASK):
            self._statuses.pop(task, None)
            task = self._numbered[number] = renamed
        if detail := step.argument("description"):
            self._details[task] = detail
        self.note(task, status)
