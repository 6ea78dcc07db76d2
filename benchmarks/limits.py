"""What large and odd requests cost the others, and whether the gateway's size levels off.

    uv run python -m benchmarks.limits stall [--megabytes 40] [--only WORD]
    uv run python -m benchmarks.limits soak [--conversations 64000]

Both run a real `tokenthrift serve` on loopback, before an upstream that answers at once. They
read /proc, so they need Linux. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import gzip
import io
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web

from benchmarks.tables import heading, row

MODEL = "claude-opus-5-6"
MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
LONGEST_WAIT = 0.5
LATE_GROWTH = 0.03
"""The share by which memory may grow in the soak's last quarter."""
RULES = {
    "version": 1,
    "extends": "balanced",
    # It defeats RE2's fast automaton, and never matches.
    "rules": [{"name": "slow", "when": {"prompt": "[a-m].{40}#"}, "tier": "opus"}],
}
SENTENCE = "Explain why the nightly export fails, and what the retry limit should be. "

Json = dict[str, Any]


class Served(NamedTuple):
    session: aiohttp.ClientSession
    pid: int

    async def post(self, path: str, body: bytes, headers: dict[str, str] | None = None) -> int:
        headers = {"x-api-key": "none", "anthropic-version": "2023-06-01"} | (headers or {})
        async with self.session.post(path, data=io.BytesIO(body), headers=headers) as response:
            await response.read()
            return response.status

    def cpu_seconds(self) -> float:
        figures = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, figures[11:13])) / os.sysconf("SC_CLK_TCK")


async def answer(request: web.Request) -> web.Response:
    size = 0
    async for chunk in request.content.iter_any():
        size += len(chunk)
    usage = {"input_tokens": 5, "cache_creation_input_tokens": size // 4, "output_tokens": 20}
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    return web.json_response(reply | {"content": [text("Done.")], "stop_reason": "end_turn"})


@asynccontextmanager
async def served() -> AsyncIterator[Served]:
    app = web.Application()
    app.router.add_post(MESSAGES, answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with tempfile.TemporaryDirectory() as folder:
        (rules := Path(folder, "rules.yaml")).write_text(json.dumps(RULES))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "proxy", "serve", "--port", "0", "--rules", str(rules)),
            *("--upstream", f"http://127.0.0.1:{runner.addresses[0][1]}", "--data-dir", folder),
            env={"HOME": folder},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            assert process.stdout
            url = re.search(r"http://\S+", (await process.stdout.readline()).decode())
            if url is None:
                sys.exit("the gateway did not start")
            async with aiohttp.ClientSession(url[0]) as session:
                yield Served(session, process.pid)
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()
            await runner.cleanup()


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def user(content: object) -> Json:
    return {"role": "user", "content": content}


def body_of(messages: list[Json], **fields: object) -> bytes:
    return json.dumps({"model": MODEL, "max_tokens": 4000, "messages": messages, **fields}).encode()


def filled(sentence: str, size: int) -> str:
    return sentence * (size // (len(json.dumps(sentence)) - 2))


def table(number: int, rows: int) -> str:
    orders = [{"id": number * rows + n, "status": "shipped", "total": n * 3} for n in range(rows)]
    return json.dumps(orders, indent=2)


def tool_round(names: range, rows: int) -> list[Json]:
    calls = [{"type": "tool_use", "id": f"t{n}", "name": "orders", "input": {}} for n in names]
    results = [
        {"type": "tool_result", "tool_use_id": f"t{n}", "content": table(n, rows)} for n in names
    ]
    return [{"role": "assistant", "content": calls}, user(results)]


def dialogue(size: int, roles: tuple[str, str] = ("user", "assistant")) -> list[Json]:
    words = filled(SENTENCE, size // 100_000 - 30)
    return [{"role": roles[n % 2], "content": f"{n} {words}"} for n in range(99_999)]


def image(size: int) -> Json:
    source = {"type": "base64", "media_type": "image/png", "data": filled("iVBORw0K", size)}
    return {"type": "image", "source": source}


def beside_a_prompt(value: bytes) -> bytes:
    return body_of([user(SENTENCE)], metadata="@").replace(b'"@"', value)


def accents(size: int) -> list[Json]:
    return [user("a" + filled("\u0301\u0323", size))]


def unclosed_quotes(size: int) -> list[Json]:
    return [text(filled("“", size // 40) + " +opus")] * 40


SHAPES: dict[str, tuple[str, Callable[[int], bytes]]] = {
    "one text": (MESSAGES, lambda size: body_of([user(filled(SENTENCE, size))])),
    "100,000 messages": (MESSAGES, lambda size: body_of(dialogue(size))),
    "100,000 typed messages, under a slow pattern": (
        MESSAGES,
        lambda size: body_of(dialogue(size, ("user", "user"))),
    ),
    "5,000 JSON tool results": (
        MESSAGES,
        lambda size: body_of([user(SENTENCE), *tool_round(range(5000), size // 400_000)]),
    ),
    "base64": (MESSAGES, lambda size: body_of([user([image(size), text(SENTENCE)])])),
    "lone surrogates": (MESSAGES, lambda size: body_of([user(filled("\ud800 ", size))])),
    "combining accents": (MESSAGES, lambda size: body_of(accents(size))),
    "unclosed quotes, and a tag": (MESSAGES, lambda size: body_of([user(unclosed_quotes(size))])),
    "deep nesting": (MESSAGES, lambda size: beside_a_prompt(b"[" * (n := size // 2) + b"]" * n)),
    "tiny values": (MESSAGES, lambda size: beside_a_prompt(b"[%b0]" % (b"[]," * (size // 3)))),
    "gzip bomb of 1 GB": (MESSAGES, lambda size: gzip.compress(bytes(2**20)) * 1024),
    "Chat: one text": (CHAT, lambda size: body_of([user(filled(SENTENCE, size))])),
    "Chat: 100,000 messages": (CHAT, lambda size: body_of(dialogue(size))),
    "Chat: lone surrogates": (CHAT, lambda size: body_of([user(filled("\ud800 ", size))])),
    "Chat: tiny values": (CHAT, lambda size: beside_a_prompt(b"[%b0]" % (b"[]," * (size // 3)))),
    "Responses: 100,000 messages": (
        RESPONSES,
        lambda size: json.dumps({"model": MODEL, "input": dialogue(size)}).encode(),
    ),
}


async def small_request(gateway: Served) -> tuple[float, float]:
    """The wait, and the gateway's CPU time during it, which other programs' load affects less."""
    body, started, cpu = body_of([user(SENTENCE)]), time.perf_counter(), gateway.cpu_seconds()
    if (status := await gateway.post(MESSAGES, body)) != 200:
        sys.exit(f"a small request got status {status}")
    waited = time.perf_counter() - started, gateway.cpu_seconds() - cpu
    await asyncio.sleep(0.05)
    return waited


async def stall(megabytes: int, only: str) -> bool:
    worst = 0.0
    async with served() as gateway:
        alone = statistics.median([(await small_request(gateway))[0] for _ in range(30)])
        title = f"A small request takes {alone * 1000:.1f} ms alone. Beside {megabytes} MB:"
        heading(title, "Body", "Status", "Its time", "Longest wait", "Times alone", "In CPU time")
        for name, (path, make) in SHAPES.items():
            if only not in name:
                continue
            body = make(megabytes * 10**6)
            headers = {"content-encoding": "gzip"} if body.startswith(b"\x1f\x8b") else {}
            started = time.perf_counter()
            large = asyncio.create_task(gateway.post(path, body, headers))
            waits = [await small_request(gateway)]
            while not large.done():
                waits.append(await small_request(gateway))
            took = time.perf_counter() - started
            wait, cpu = map(max, zip(*waits, strict=True))
            figures = f"{took:.1f} s", f"{wait:.2f} s", f"{wait / alone:.0f}", f"{cpu:.2f} s"
            row(name, large.result(), *figures)
            worst = max(worst, wait)
    return worst < LONGEST_WAIT


async def converse(gateway: Served, number: int) -> None:
    """Two requests, the second with a table to re-encode. Every fourth has a new credential."""
    key = number if number % 4 == 0 else number % 20
    headers = {"x-api-key": f"key-{key}", "user-agent": f"agent-{number}"}
    headers |= dict.fromkeys(("x-tokenthrift-session", "x-tokenthrift-project"), f"s{number}")
    system = [text(SENTENCE * 100)]
    messages = [user(f"{SENTENCE} It is number {number}.")]
    for history in (messages, messages + tool_round(range(number, number + 1), 20)):
        status = await gateway.post(MESSAGES, body_of(history, system=system), headers)
        if status != 200:
            sys.exit(f"conversation {number} got status {status}")


async def size_of(gateway: Served) -> tuple[float, int, int, float]:
    """Resident MiB, descriptors, series, and seconds of CPU so far."""
    async with gateway.session.get("/metrics") as response:
        series = sum(not line.startswith("#") for line in (await response.text()).splitlines())
    process = Path(f"/proc/{gateway.pid}")
    pages = int((process / "statm").read_text().split()[1])
    memory = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    return memory, len(list((process / "fd").iterdir())), series, gateway.cpu_seconds()


async def soak(conversations: int) -> bool:
    step = max(conversations // 8, 1)
    async with served() as gateway:

        async def work(numbers: range) -> None:
            for number in numbers:
                await converse(gateway, number)

        heading("Soak", "Conversations", "Memory, MiB", "Descriptors", "Series", "CPU a request")
        sizes = [await size_of(gateway)]
        row(0, f"{sizes[0][0]:.0f}", *sizes[0][1:3], "")
        for end in range(step, 8 * step + 1, step):
            await asyncio.gather(*(work(range(end - step + n, end, 16)) for n in range(16)))
            sizes.append(await size_of(gateway))
            memory, descriptors, series, cpu = sizes[-1]
            each = f"{(cpu - sizes[-2][3]) / step / 2 * 1000:.1f} ms"
            row(f"{end:,}", f"{memory:.0f}", descriptors, series, each)
    before, after = sizes[-3], sizes[-1]
    is_level = after[0] <= before[0] * (1 + LATE_GROWTH) and after[2] <= before[2]
    return is_level and after[1] <= max(size[1] for size in sizes[:-2])


def main() -> None:
    parser = argparse.ArgumentParser(description="Stalls beside large bodies, and a long soak.")
    parser.add_argument("measure", choices=["stall", "soak"])
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--only", default="", help="only the bodies with this in their name")
    parser.add_argument("--conversations", type=int, default=64_000)
    given = parser.parse_args()
    is_stall = given.measure == "stall"
    run = stall(given.megabytes, given.only) if is_stall else soak(given.conversations)
    if not asyncio.run(run):
        sys.exit("the target is missed")


if __name__ == "__main__":
    main()
