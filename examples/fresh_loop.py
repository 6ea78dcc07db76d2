"""Runs a small coding agent until a check passes, in a fresh context when the gateway advises it.

    tokenthrift serve --capture
    ANTHROPIC_API_KEY=... python examples/fresh_loop.py --check "pytest -q" "Fix the failing tests."

The agent reads and writes files under the current folder and runs the check, which can run the
code that it wrote. Use it on a copy. The script needs only Python and `tokenthrift`.
"""

import argparse
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from typing import Any

SYSTEM = "You are a coding agent. Keep your plan in TodoWrite, and work until the check passes."
LONGEST_RESULT = 30_000
TEXT = {"type": "string"}
TODO = {
    "type": "object",
    "properties": {"content": TEXT, "status": {"enum": ["pending", "in_progress", "completed"]}},
}


def tool(name: str, description: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    tool("read", "Reads a file, or lists a folder.", path=TEXT),
    tool("write", "Replaces a file's content.", path=TEXT, content=TEXT),
    tool("check", "Runs the project's check."),
    tool("TodoWrite", "Replaces the task list.", todos={"type": "array", "items": TODO}),
]


class Context:
    """One conversation. It has a session name of its own, by which the gateway knows it."""

    def __init__(self, options: argparse.Namespace, opening: str) -> None:
        self.options = options
        self.session = uuid.uuid4().hex
        self.messages: list[dict[str, Any]] = [{"role": "user", "content": opening}]

    def ask(self) -> list[dict[str, Any]]:
        """Sends the conversation, and returns the tool calls in the model's answer."""
        body = {"model": self.options.model, "max_tokens": 16_000, "system": SYSTEM, "tools": TOOLS}
        content = self._call("/v1/messages", body | {"messages": self.messages})["content"]
        self.messages.append({"role": "assistant", "content": content})
        return [block for block in content if block["type"] == "tool_use"]

    def reasons_to_start_afresh(self) -> list[str]:
        advice = self._call(f"/tokenthrift/advice/{self.session}")
        return list(advice["reasons"]) if advice["start_afresh"] else []

    def hand_over(self) -> "Context":
        command = ["tokenthrift", "handoff", self.session, "--output", str(self.options.handoff)]
        if subprocess.run(command, check=False).returncode:
            sys.exit("stopping, because there is no handoff to resume from")
        return Context(self.options, self.options.handoff.read_text(encoding="utf-8"))

    def _call(self, path: str, body: object = None) -> Any:
        headers = {
            "x-api-key": os.environ["ANTHROPIC_API_KEY"],
            "anthropic-version": "2023-06-01",
            "content-type": "application/json",
            "x-tokenthrift-session": self.session,
        }
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.options.gateway.rstrip("/") + path, data, headers)
        try:
            with urllib.request.urlopen(request, timeout=600) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            sys.exit(f"{path}: {error.code} {error.read().decode(errors='replace')}")
        except OSError as error:
            sys.exit(f"cannot reach {self.options.gateway}: {error}")


def run_check(command: str) -> tuple[bool, str]:
    environment = {name: value for name, value in os.environ.items() if name != "ANTHROPIC_API_KEY"}
    done = subprocess.run(
        command, shell=True, capture_output=True, errors="replace", env=environment, check=False
    )
    output = f"{done.stdout}{done.stderr}"[-LONGEST_RESULT:]
    return done.returncode == 0, f"Exit code {done.returncode}\n{output}"


def use_tool(name: str, arguments: dict[str, Any], check: str) -> tuple[bool, str]:
    if name == "check":
        return run_check(check)
    if name == "TodoWrite":
        return True, "Noted."
    path = Path(arguments["path"]).resolve()
    if not path.is_relative_to(Path.cwd().resolve()):
        return False, "That path is outside the project."
    if name == "write":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(arguments["content"], encoding="utf-8")
        return True, "Written."
    if path.is_dir():
        return True, "\n".join(sorted(entry.name for entry in path.iterdir()))
    return True, path.read_text(encoding="utf-8")[:LONGEST_RESULT]


def result_of(call: dict[str, Any], check: str) -> dict[str, Any]:
    try:
        worked, text = use_tool(call["name"], call["input"], check)
    except (OSError, ValueError, KeyError, TypeError) as error:
        worked, text = False, repr(error)
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": text or "(empty)"}
    return result | {"is_error": not worked}


def work(options: argparse.Namespace) -> bool:
    context = Context(options, options.task)
    for _ in range(options.max_requests):
        calls = context.ask()
        reply: object = [result_of(call, options.check) for call in calls]
        if not calls:
            passed, output = run_check(options.check)
            if passed:
                return True
            reply = f"The check still fails. {output}"
        if reasons := context.reasons_to_start_afresh():
            print(f"starting afresh from {options.handoff}: {', '.join(reasons)}", flush=True)
            context = context.hand_over()
        else:
            context.messages.append({"role": "user", "content": reply})
    return False


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task")
    parser.add_argument("--check", required=True, help="a shell command that passes when done")
    parser.add_argument("--gateway", default="http://127.0.0.1:8787")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--handoff", type=Path, default=Path("HANDOFF.md"))
    parser.add_argument("--max-requests", type=int, default=100)
    options = parser.parse_args()
    if not os.environ.get("ANTHROPIC_API_KEY"):
        parser.error("set ANTHROPIC_API_KEY")
    if not work(options):
        sys.exit(f"the check has not passed in {options.max_requests} requests")
    print("the check passes")


if __name__ == "__main__":
    main()
