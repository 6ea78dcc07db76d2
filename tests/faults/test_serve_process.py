"""What only a real process shows: its signals, and all that it writes."""

import asyncio
import json
import re
import resource
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.simulator import Fault
from tests.support.agent import DESIGN, LOOKUP, Agent, table
from tests.support.gateway import HEADERS, OPUS, until
from tests.support.sockets import ASK, connection, head, until_closed, whole_request
from tests.support.upstreams import closing, opening, streaming


@asynccontextmanager
async def child(rig, *arguments, **options):
    await rig.stop()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "proxy", "serve", "--port", "0", "--upstream", rig.upstream),
        *("--data-dir", rig.data_dir, *arguments),
        env={"HOME": str(rig.folder), "TMPDIR": str(rig.folder)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        **options,
    )
    try:
        banner = await asyncio.wait_for(process.stdout.readline(), 60)
        assert banner, await process.stderr.read()
        rig.server = SimpleNamespace(url=re.search(r"http://\S+", banner.decode())[0])
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_sigterm_stops_accepting_drains_for_a_while_and_books_every_call(start):
    releases = []

    async def held():
        releases.append(release := asyncio.Event())
        yield opening()
        await release.wait()
        yield closing()

    rig = await start(upstream_app=streaming(held))
    request = whole_request(stream=True)
    async with (
        child(rig, "--drain-timeout", "3", "--log-format", "json") as process,
        connection(rig.url, request[:-5]) as (uploading, uploader),
        connection(rig.url) as (idle, _),
    ):
        url, body = rig.url + "/v1/messages", ASK | {"stream": True}
        finishing, endless = [await rig.session.post(url, json=body, headers=HEADERS) for _ in "12"]
        process.terminate()
        assert await until_closed(idle) == b""
        with pytest.raises(aiohttp.ClientConnectorError):
            await rig.get("/healthz")

        releases[0].set()
        uploader.write(request[-5:])
        await until(lambda: len(releases) == 3)
        releases[2].set()
        assert (await finishing.read()).endswith(closing())
        assert closing() in await until_closed(uploading)
        with pytest.raises(aiohttp.ClientPayloadError):
            await endless.read()
        _, log = await asyncio.wait_for(process.communicate(), 20)

    assert process.returncode == 0
    calls = [line["call"] for line in map(json.loads, log.splitlines()) if "call" in line]
    assert [call["outcome"] for call in calls] == ["ok", "ok", "incomplete"]
    report = CliRunner().invoke(main, ["report", "--data-dir", rig.data_dir, "--json"])
    booked = json.loads(report.stdout)["actual_usd"]
    assert booked == pytest.approx(sum(call["actual_usd"] for call in calls))
    assert calls[-1]["actual_usd"] > 0


async def test_the_descriptor_limit_is_raised_and_running_out_is_a_plain_refusal(start):
    release = asyncio.Event()

    async def held():
        yield opening()
        await release.wait()
        yield closing()

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 140))

    rig = await start(upstream_app=streaming(held))
    async with child(rig, preexec_fn=limit) as process:
        url, body, replies = rig.url + "/v1/messages", ASK | {"stream": True}, []
        while not replies or replies[-1].status == 200:
            replies.append(await rig.session.post(url, json=body, headers=HEADERS))
        *streams, refused = replies
        assert len(streams) > 40
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert "limit of 140 open files" in (await refused.json())["error"]["message"]
        assert (await rig.get("/healthz")).status == 200

        release.set()
        for stream in streams:
            assert (await stream.read()).endswith(closing())
        assert (await rig.post(body)).status == 200
        process.terminate()
        assert b"refusing requests" in (await asyncio.wait_for(process.communicate(), 20))[1]


async def test_no_fault_puts_a_credential_or_prompt_text_in_a_file_a_log_or_a_metric(start):
    rig = await start()
    key = {"x-api-key": "sk-ant-zebra", "authorization": "Bearer zebra", "cookie": "a=zebra"}
    said = ASK | {"messages": [{"role": "user", "content": f"{LOOKUP} Ask Zebra Ltd."}]}
    arguments = ("--log-format", "json", "--rules", "aggressive", "--stream-timeout", "0.5")
    async with child(rig, *arguments) as process:
        agent = Agent(rig, headers=key | {"x-tokenthrift-session": "zebra"})
        await agent.say(f"{DESIGN} For zebras.", calls="Read", arguments={"file_path": "/zebra.py"})
        await agent.give("Error: no zebra", failed=True, calls="list_orders")
        await agent.give(table().replace("Town", "Zebra"))
        for fault in ({"status": 400}, {"status": 529}, {"cut_after": 2}, {"stall_after": 2}):
            rig.simulator.fail_next(Fault(message="about zebra", **fault))
            await rig.post(said | {"stream": True}, key, "/v1/messages?key=zebra")
        for path in ("/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1/files"):
            await rig.post(said | {"input": "zebra"}, key, path)
            await rig.post(b'{"messages": "zebra', key, path)
        for malformed in (
            b"POST /v1/messages HTTP/1.1\r\nx-api-key: zebra\x01\r\n\r\n",
            b"POST /v1/messages HTTP/1.1\r\nx-api-key: %b\r\n\r\n" % (b"zebra" * 9000),
            head(0).replace(b"content-length: 0", b"transfer-encoding: chunked") + b"zebra\r\n",
        ):
            async with connection(rig.url, malformed) as (reader, _):
                assert b" 400 " in await asyncio.wait_for(reader.readline(), 20)

        metrics = (await rig.get("/metrics")).raw
        written = [path.read_bytes() for path in rig.folder.rglob("*") if path.is_file()]
        process.terminate()
        output, log = await asyncio.wait_for(process.communicate(), 20)
    written += [path.read_bytes() for path in rig.folder.rglob("*") if path.is_file()]

    assert b"zebra" not in output.lower()
    for place in (b"".join(written), metrics, log):
        assert OPUS.encode() in place
        assert b"zebra" not in place.lower()
