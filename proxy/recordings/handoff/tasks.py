"""The task list, from whichever tool or check-list the agent keeps it in."""

import re
from typing import Any

from proxy.recordings.handoff.history import Step
from proxy.recordings.handoff.state import line

IN_PROGRESS = "In progress: "

_LONGEST_TASK = 240
_CHECK_BOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) \[([ xX])\] +(\S.*)")
_TASK_NUMBER = re.compile(r"#(\d+)|\"id\":\s*\"?(\w+)")
_FINISHED = ("completed", "done")
_DROPPED = ("deleted", "cancelled")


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
