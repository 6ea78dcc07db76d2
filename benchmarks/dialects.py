"""What the gateway saves on the same conversations, sent as Messages and as Chat Completions.

uv run python -m benchmarks.dialects [DATA_FOLDER]
"""

import asyncio
import gzip
import json
from pathlib import Path
from typing import Any, Literal

import click

from benchmarks.data import data_argument
from benchmarks.tables import heading, row
from proxy.gateway import Gateway
from proxy.http import Headers, Request, Transport
from proxy.server.dialects import Edge
from proxy.simulator import Reply, Simulator
from proxy.storage.store import memory_store
from routing_rules.loader import RuleSet, load_rules

TARGET_POINTS = 2.0
SOURCES = ("tau-bench-airline", "tau2-bench")
PRESETS = ("lossless", "balanced")
MODEL = "claude-opus-5-6"
SECONDS_BETWEEN_REQUESTS = 5.0

Json = dict[str, Any]
Route = Literal["direct", "messages", "chat"]


def as_messages(conversation: Json, history: list[Json]) -> Json:
    tools = {"tools": conversation["tools"]} if conversation["tools"] else {}
    return {"system": conversation["system"], "messages": history, **tools}


def as_chat(conversation: Json, history: list[Json]) -> Json:
    messages = [{"role": "system", "content": conversation["system"]}]
    for message in history:
        messages += chat_messages(message)
    tools = [
        {
            "type": "function",
            "function": {
                "name": tool["name"],
                "description": tool.get("description"),
                "parameters": tool["input_schema"],
            },
        }
        for tool in conversation["tools"]
    ]
    return {"messages": messages, "tools": tools}


def chat_messages(message: Json) -> list[Json]:
    def blocks(kind: str) -> list[Json]:
        return [block for block in message["content"] if block["type"] == kind]

    results = [
        {"role": "tool", "tool_call_id": block["tool_use_id"], "content": block.get("content")}
        for block in blocks("tool_result")
    ]
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in blocks("tool_use")
    ]
    text = "\n\n".join(block["text"] for block in blocks("text"))
    own = {"role": message["role"], "content": text or None, "tool_calls": calls or None}
    return [*results, own] if text or calls else results


async def bill(conversation: Json, route: Route, rules: RuleSet) -> float:
    """What the simulator charges for one conversation, on a cold cache and a new gateway."""
    now = 0.0

    def clock() -> float:
        return now

    simulator, store = Simulator(clock, keep_bodies=False), memory_store()
    gateway = Gateway(simulator, store, lambda: rules, clock, lambda record: None)
    entry: Transport = simulator if route == "direct" else Edge(gateway, lambda: rules, clock)
    path, spell = (
        ("/v1/chat/completions", as_chat) if route == "chat" else ("/v1/messages", as_messages)
    )
    headers = {"authorization": "Bearer benchmark", "anthropic-version": "2023-06-01"}
    messages = conversation["messages"]
    try:
        for end in range(1, len(messages), 2):
            now += SECONDS_BETWEEN_REQUESTS
            simulator.script(Reply(messages[end]["content"]))
            body = {"model": MODEL, "max_tokens": 4096, **spell(conversation, messages[:end])}
            request = Request("POST", path, Headers(headers), json.dumps(body).encode())
            reply = await entry.send(request)
            answer = await reply.read()
            if reply.status != 200:
                raise click.ClickException(f"{conversation['id']} as {route}: {answer.decode()}")
    finally:
        await store.aclose()
    return simulator.total_usd


async def savings(conversations: list[Json], rules: RuleSet) -> tuple[float, float, float]:
    """The direct bill, and the points of it that are saved as Messages and as Chat Completions."""
    routes: tuple[Route, ...] = ("direct", "messages", "chat")
    direct, messages, chat = [
        sum([await bill(conversation, route, rules) for conversation in conversations])
        for route in routes
    ]
    return direct, 100 * (1 - messages / direct), 100 * (1 - chat / direct)


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    heading("Saved", "Source", "Preset", "Direct", "Messages", "Chat", "Gap")
    widest = 0.0
    for source in SOURCES:
        path = data / "corpus" / "conversations" / f"{source}.jsonl.gz"
        if not path.exists():
            raise click.ClickException(f"{path} does not exist")
        with gzip.open(path) as lines:
            conversations = [json.loads(line) for line in lines]
        for preset in PRESETS:
            direct, messages, chat = asyncio.run(savings(conversations, load_rules(preset)))
            widest = max(widest, abs(chat - messages))
            row(
                source,
                preset,
                f"${direct:.2f}",
                f"{messages:.2f}%",
                f"{chat:.2f}%",
                f"{chat - messages:+.2f}",
            )
    if widest > TARGET_POINTS:
        raise click.ClickException(f"the dialects are more than {TARGET_POINTS:g} points apart")


if __name__ == "__main__":
    main()
