"""What providers cost the requests that do not use them. Nothing leaves loopback.

uv run python -m benchmarks.providers
"""

import asyncio
import importlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path

from aiohttp import web

from proxy.http import Headers, Request, Transport
from proxy.upstream.dispatch import Dispatcher
from proxy.upstream.relay import HttpUpstream
from proxy.upstream.translated.process import QUIET
from routing_rules.loader import load_rules

ROUNDS = 2000
RULES = """
providers:
  local: {{type: openai, url: '{url}'}}
models:
  local/small: {{prices: {{input: 0, output: 0, cache_read: 0}}}}
"""


def request(model: str) -> Request:
    body = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "x" * 10**5}]}
    return Request("POST", "/v1/messages", Headers(), json.dumps(body).encode())


async def seconds_for(transport: Transport, sent: Request) -> float:
    start = time.perf_counter()
    reply = await transport.send(sent)
    await reply.read()
    assert reply.status == 200
    return time.perf_counter() - start


async def during(name: str, work: Awaitable[object], transport: Transport) -> None:
    """Times other requests, back to back, for as long as the work takes."""
    task, start, sent, times = asyncio.ensure_future(work), time.perf_counter(), request("m"), []
    while not task.done():
        times.append(await seconds_for(transport, sent) * 1e3)
    task.result()
    print(
        f"{name:<34}{time.perf_counter() - start:5.1f} s; other requests: "
        f"median {statistics.median(times):.2f} ms, worst {max(times):.0f} ms"
    )


async def answer(incoming: web.Request) -> web.Response:
    await incoming.read()
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "A"}}
    return web.json_response({"id": "c", "model": "small", "choices": [choice]})


async def main(folder: Path) -> None:
    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    (folder / "rules.yaml").write_text(RULES.format(url=url))
    preset, custom = load_rules("balanced"), load_rules(str(folder / "rules.yaml"))
    plain, without = HttpUpstream(url), Dispatcher(url, lambda: preset)
    configured = Dispatcher(url, lambda: custom)

    sent = request("claude-opus-5-6")
    rounds = [
        [await seconds_for(each, sent) for each in (plain, without, configured)]
        for _ in range(ROUNDS)
    ]
    base, *others = (statistics.median(column) for column in zip(*rounds, strict=True))
    for name, seconds in zip(("no providers", "with providers"), others, strict=True):
        print(f"{name:<34}{(seconds - base) * 1e6:+.0f} µs, {seconds / base:.2f}x a bare relay")

    await during("nothing else going on", asyncio.sleep(3), plain)
    first = seconds_for(configured, request("local/small"))
    await during("litellm starting in its process", first, plain)
    os.environ.update(QUIET)
    for name, module in (("botocore", "proxy.upstream.bedrock"), ("litellm", "litellm")):
        importing = asyncio.to_thread(importlib.import_module, module)
        await during(f"{name} importing in a thread", importing, plain)
    for transport in (plain, without, configured):
        await transport.aclose()
    await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
