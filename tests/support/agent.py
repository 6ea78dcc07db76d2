"""A scripted agent: it keeps a history as a real one does, and tells the simulator what to say."""

import copy
import json

from proxy.simulator import Reply
from tests.support.gateway import OPUS
from tests.support.simulated_api import ADAPTIVE, tool_result, words

LOOKUP = "Where is the retry limit defined?"
CHORE = "Commit and push."
CODE = "Implement a function that parses ISO dates, with unit tests."
DESIGN = "Design the architecture for a multi-region billing system and weigh the trade-offs."
DEBUG = "Debug this intermittent deadlock: find the root cause of the race condition."

BYPASS = {"x-tokenthrift-bypass": "1"}
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
TOOLS = [
    {"name": name, "description": f"Runs {name}.", "input_schema": {"type": "object"}}
    for name in ("list_orders", "Read", "Bash")
]


def rules(extends="balanced", **sections):
    """The text of a rules file. JSON is YAML."""
    return json.dumps({"version": 1, "extends": extends, **sections}, indent=1)


def pin(tier):
    return {"x-tokenthrift-tier": tier}


def table(rows=30, start=0):
    orders = [
        {"id": number, "status": "shipped", "city": f"Town {number % 7}", "total": number * 3}
        for number in range(start, start + rows)
    ]
    return json.dumps(orders, indent=2)


def blocks_in(body):
    """Every block in prompt order, each with its place. A string counts as one text block."""
    parts = [("tools", body.get("tools")), ("system", body.get("system"))]
    parts += [(f"messages[{n}]", message["content"]) for n, message in enumerate(body["messages"])]
    for place, content in parts:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for index, block in enumerate(blocks or []):
            yield f"{place}[{index}]", block


def markers_in(body):
    """The TTL of each marker by its place, in prompt order."""
    found = {}
    for place, block in [*blocks_in(body), ("top", body)]:
        nested = block.get("content") if isinstance(block.get("content"), list) else []
        found |= {f"{place}.{n}": part.get("cache_control") for n, part in enumerate(nested)}
        found[place] = block.get("cache_control")
    return {place: marker.get("ttl", "5m") for place, marker in found.items() if marker}


def unmarked(body):
    """The prompt as the cache and the signatures see it."""
    return [
        (place, {key: value for key, value in block.items() if key != "cache_control"})
        for place, block in blocks_in(body)
    ]


def results_in(body):
    return [block["content"] for _, block in blocks_in(body) if block.get("type") == "tool_result"]


def content_of(events):
    blocks, arguments = [], {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            index, delta = event["index"], event["delta"]
            if delta["type"] == "input_json_delta":
                arguments[index] = arguments.get(index, "") + delta["partial_json"]
            else:
                key = delta["type"].removesuffix("_delta")
                blocks[index][key] = blocks[index].get(key, "") + delta[key]
    for index, source in arguments.items():
        blocks[index]["input"] = json.loads(source or "{}")
    return blocks


class Agent:
    """With `marker`, it caches as Claude Code does: on its system prompt and its last block.

    `size` is the system prompt's billed tokens. Other keywords are fields of the request.
    """

    def __init__(self, rig, *, size=3000, marker=None, headers=None, direct=False, **fields):
        self.rig, self.marker, self.direct = rig, marker, direct
        self.headers = dict(headers or {})
        system = [{"type": "text", "text": words(size)}]
        usual = {"model": OPUS, "max_tokens": 4000, "thinking": ADAPTIVE, "tools": TOOLS}
        self.fields = usual | {"system": system} | fields
        self.messages = []
        self.answer = self.call = None

    def fork(self, keep=None):
        """Another agent with this one's history, or its first `keep` messages."""
        other = copy.copy(self)
        other.headers, other.fields = dict(self.headers), copy.deepcopy(self.fields)
        other.messages = copy.deepcopy(self.messages[:keep])
        return other

    @property
    def body(self):
        fields = {name: value for name, value in self.fields.items() if value is not None}
        body = copy.deepcopy(fields | {"messages": self.messages})
        if self.marker:
            body["system"][-1]["cache_control"] = self.marker
            body["messages"][-1]["content"][-1]["cache_control"] = self.marker
        return body

    @property
    def open_calls(self):
        last = self.messages[-1]["content"] if self.messages else []
        return [block["id"] for block in last if block["type"] == "tool_use"]

    async def say(self, *texts, **options):
        content = [{"type": "text", "text": text} for text in texts]
        self.messages.append({"role": "user", "content": content})
        return await self.send(**options)

    async def give(self, result, failed=False, **options):
        """Answers every open tool call with `result`."""
        more = {"is_error": True} if failed else {}
        content = [tool_result(call, result, **more) for call in self.open_calls]
        self.messages.append({"role": "user", "content": content})
        return await self.send(**options)

    async def send(self, calls=None, arguments=None, reply=None, headers=None, status=200):
        """The model thinks, and then calls the tool named `calls` or ends its turn."""
        arguments = arguments or {"step": len(self.messages)}
        content = [{"type": "tool_use", "name": calls, "input": arguments}] if calls else "Done."
        self.rig.simulator.responder = lambda request: reply or Reply(content, thinking_tokens=300)
        headers = self.headers | (headers or {})
        self.answer = answer = await self.rig.post(self.body, headers, direct=self.direct)
        assert answer.status == status, answer.raw
        self.call = self.rig.simulator.calls[-1]
        if status == 200:
            streamed = self.fields.get("stream")
            said = content_of(answer.events) if streamed else answer.json["content"]
            self.messages.append({"role": "assistant", "content": said})
        return answer

    @property
    def sent(self):
        """The last request, as upstream received it."""
        return json.loads(self.call.body)

    @property
    def record(self):
        return self.rig.record_of(self.answer)

    @property
    def read(self):
        return self.call.usage["cache_read_input_tokens"]

    @property
    def written(self):
        return self.call.usage["cache_creation_input_tokens"]

    @property
    def prompt_tokens(self):
        return self.read + self.written + self.call.usage["input_tokens"]
