"""Small recordings in each format that replay reads, and the command that plays them."""

import json
from datetime import UTC, datetime

from click.testing import CliRunner

from proxy.cli import main

MODEL = "claude-opus-5-6"
NOON = datetime(2026, 12, 1, 12, tzinfo=UTC).timestamp()


def text(words):
    return {"type": "text", "text": words}


def call(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": call_id}}


def result(call_id, content="fine"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def usage(prompt=30_000, output=5, ttl="5m"):
    return {
        "input_tokens": 0,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": prompt,
        "cache_creation": {f"ephemeral_{ttl}_input_tokens": prompt},
        "output_tokens": output,
    }


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def conversation(name="shop/one", times=(0, 20, 500), **fields):
    messages = []
    for number in range(len(times)):
        messages.append({"role": "user", "content": [text(f"Question {number} of {name}")]})
        messages.append({"role": "assistant", "content": [text(f"Answer {number}")]})
    return {
        "id": name,
        "source": name.partition("/")[0],
        "model": MODEL,
        "system": "",
        "tools": [],
        "messages": messages,
        "times": list(times),
        "usage": [usage()] * len(times),
        **fields,
    }


def trace(name, *requests, **fields):
    """Each request is its time, its size, and optionally more fields."""
    usual = {"model": MODEL, "trigger": "user", "visible_output_tokens": 50}
    requests = [
        {"t": t, "prompt_tokens": size, **usual, **(more[0] if more else {})}
        for t, size, *more in requests
    ]
    return {"id": name, "source": name.partition("/")[0], "requests": requests, **fields}


class Transcript:
    """Writes lines as Claude Code does. Each follows the last unless it is given a `parentUuid`."""

    def __init__(self, session="s1", start=NOON, **common):
        self.lines = []
        self.at = start
        self._common = {"sessionId": session, "isSidechain": False, **common}
        self._prefix = session + common.get("agentId", "")

    def add(self, kind, after=1, **fields):
        self.at += after
        line = {
            "parentUuid": self.lines[-1]["uuid"] if self.lines else None,
            **self._common,
            "type": kind,
            "uuid": f"{self._prefix}-{len(self.lines)}",
            "timestamp": datetime.fromtimestamp(self.at, UTC).isoformat().replace("+00:00", "Z"),
            **fields,
        }
        self.lines.append(line)
        return line["uuid"]

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, block, message=None, **fields):
        message = {
            "id": f"msg_{self._prefix}-{len(self.lines)}",
            "role": "assistant",
            "model": MODEL,
            "content": [block],
            "stop_reason": None,
            "usage": usage(),
            **(message or {}),
        }
        return self.add("assistant", message=message, **fields)

    def exchange(self, question, **fields):
        self.user(question, **fields)
        return self.assistant(text(f"Re: {question}"))

    def save(self, path):
        return write_lines(path, self.lines)


def run(*arguments):
    return CliRunner().invoke(main, ["replay", *map(str, arguments)], catch_exceptions=False)


def replayed(scratch, *arguments, rules="observe"):
    """The JSON report and the emitted calls."""
    emit = scratch / "emitted.out"
    done = run(*arguments, "--rules", rules, "--json", "--emit", emit)
    assert done.exit_code == 0, done.output
    calls = [json.loads(line) for line in emit.read_bytes().splitlines()]
    emit.unlink()
    return json.loads(done.stdout), calls


def said(emitted):
    """Each message of a call, as its texts and tool IDs."""
    return [
        [
            block.get("text") or block.get("id") or block["tool_use_id"]
            for block in each["content"]
            if block["type"] != "thinking"
        ]
        for each in emitted["body"]["messages"]
    ]
