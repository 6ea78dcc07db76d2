import json
import stat

import pytest

from proxy.http import Headers, Request
from proxy.recordings.capture.transport import Capture
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from proxy.simulator import Reply, Simulator
from tests.support.recordings import MODEL, NOON, call, replayed, result, said, text

KEY = "sk-ant-api03-not-a-real-key"
SYSTEM = "A long and distinctive system prompt. " * 200
MARKER = {"cache_control": {"type": "ephemeral"}}


class Traffic:
    def __init__(self, folder):
        self.now = NOON
        self.simulator = Simulator(lambda: self.now)
        self.capture = Capture(self.simulator, folder, lambda: self.now)

    async def send(self, messages, after=10, **fields):
        self.now += after
        headers = {
            "x-api-key": KEY,
            "authorization": f"Bearer {KEY}",
            "cookie": "secret-cookie",
            "anthropic-version": "2023-06-01",
            "X-Claude-Code-Session-Id": "s1",
        }
        body = {"model": MODEL, "max_tokens": 999, "system": SYSTEM, "messages": messages, **fields}
        request = Request(
            "POST", "/v1/messages?beta=true", Headers(headers), json.dumps(body, indent=1).encode()
        )
        response = await self.capture.send(request)
        return response.status, await response.read()

    async def tool_loop(self, **fields):
        messages = [{"role": "user", "content": f"My key is {KEY}"}]
        for name in "abc":
            self.simulator.script(Reply([call(name)], output_tokens=321))
            await self.send(messages, **MARKER, **fields)
            messages.append({"role": "assistant", "content": [call(name)]})
            messages.append({"role": "user", "content": [result(name, f"output of {name}")]})
        await self.capture.aclose()


@pytest.mark.parametrize("stream", [False, True])
async def test_a_capture_replays_to_the_bill_that_was_paid(tmp_path, stream):
    traffic = Traffic(tmp_path)
    await traffic.tool_loop(stream=stream)

    library = read_recordings([tmp_path])
    outcome = await replay(library.recordings, rules=None)

    [recording] = library.recordings
    assert (recording.id, recording.times) == ("s1", [NOON + 10, NOON + 20, NOON + 30])
    assert {each.answer.stop_reason for each in recording.exchanges()} == {"tool_use"}
    assert outcome.billed_usd == pytest.approx(traffic.simulator.total_usd, rel=0.005)


async def test_files_are_private_and_hold_each_part_once_and_no_credential(tmp_path):
    servers = [{"type": "url", "name": "n", "url": "u", "authorization_token": "mcp-secret"}]
    traffic = Traffic(tmp_path / "captures")
    traffic.simulator = Simulator(extra_fields=["mcp_servers"])
    traffic.capture = Capture(traffic.simulator, tmp_path / "captures", lambda: NOON)
    await traffic.tool_loop(mcp_servers=servers)

    [path] = (tmp_path / "captures").iterdir()
    kept = path.read_text()

    assert (kept.count(SYSTEM), kept.count("output of a")) == (1, 1)
    assert not any(secret in kept for secret in (KEY, "secret-cookie", "mcp-secret"))
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


async def test_a_write_failure_never_fails_a_request(tmp_path, caplog):
    (tmp_path / "file").touch()
    traffic = Traffic(tmp_path / "file" / "captures")

    await traffic.tool_loop()

    assert [each.status for each in traffic.simulator.calls] == [200] * 3
    assert caplog.text.count("cannot write") == 1


async def test_each_days_file_stands_alone_and_refused_calls_are_left_out(tmp_path):
    traffic = Traffic(tmp_path)
    hello = [{"role": "user", "content": "Hello"}]
    await traffic.send(hello)
    await traffic.send(hello, after=86_400)
    assert (await traffic.send(hello, model="no-such-model"))[0] == 404
    await traffic.capture.aclose()

    _, second = sorted(tmp_path.iterdir())
    library = read_recordings([second])

    assert ([each.times for each in library.recordings], library.skipped) == (
        [[NOON + 86_410]],
        [],
    )


@pytest.fixture
async def with_thinking(tmp_path):
    traffic = Traffic(tmp_path / "captures")
    messages = [{"role": "user", "content": [{**text("One"), **MARKER}]}]
    _, reply = await traffic.send(messages, thinking={"type": "adaptive"})
    answer = json.loads(reply)["content"]
    assert answer[0]["type"] == "thinking"
    messages += [{"role": "assistant", "content": answer}, {"role": "user", "content": "Two"}]
    await traffic.send(messages, thinking={"type": "adaptive"})
    await traffic.capture.aclose()
    return tmp_path / "captures"


def test_replay_drops_thinking_and_can_replace_the_clients_markers(tmp_path, with_thinking):
    _, as_sent = replayed(tmp_path, with_thinking)
    _, unmarked = replayed(tmp_path, with_thinking, "--client-cache", "none")

    assert said(as_sent[1]) == [["One"], ["This is a simulated reply."], ["Two"]]
    assert json.dumps(as_sent).count("cache_control") == 2
    assert "cache_control" not in json.dumps(unmarked)


def test_a_newer_version_is_refused_by_name(with_thinking):
    [path] = with_thinking.iterdir()
    path.write_text(path.read_text().replace('"version":1', '"version":2'))

    library = read_recordings([path])

    assert library.recordings == []
    assert "version 2" in library.skipped[0].cause
