import asyncio
import json

import psutil
import pytest

from proxy.recordings.replay import summary, workers
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import Client, Setup
from tests.replay.test_capture import Traffic
from tests.replay.test_codex_rollouts import ROLLOUT
from tests.support.recordings import Transcript, conversation, run, trace, write_lines

RULES = """
models: {own-model: {like: claude-sonnet-5-6}}
rules: [{name: second, when: {prompt: '^two'}, tier: sonnet}]
"""
DIRECT = [Setup(None, Client())] * 2


@pytest.fixture(autouse=True)
def any_work_is_worth_a_process(monkeypatch):
    monkeypatch.setattr(workers, "WORK_PER_PROCESS", 1)


@pytest.fixture
async def every_format(tmp_path):
    folder = tmp_path / "logs"
    log = Transcript()
    log.exchange("One")
    log.exchange("Two")
    log.save(folder / "s1.jsonl")
    write_lines(folder / "rollout.jsonl", ROLLOUT)
    write_lines(folder / "conversations.jsonl", [conversation()])
    write_lines(folder / "traces.jsonl", [trace("timed/one", (0, 9_000), (400, 9_500))])
    traffic = Traffic(folder / "captures")
    await traffic.tool_loop()
    await traffic.capture.aclose()
    return folder


def test_the_figures_are_the_same_on_any_number_of_cores(every_format, tmp_path, monkeypatch):
    (rules := tmp_path / "rules.yaml").write_text(RULES)
    started, in_worker = [], workers._in_worker
    monkeypatch.setattr(workers, "_in_worker", lambda *a: started.append(a) or in_worker(*a))

    def on(cores):
        monkeypatch.setattr(summary, "usable_cores", lambda: cores)
        done = run(every_format, "--model", "opus", "--json", *("--rules", rules) * 2)
        return json.loads(done.stdout)

    alone, shared = on(1), on(2)

    assert len(started) == 1
    assert shared == alone
    assert len(alone[0]["by_source"]) == 5
    assert alone[0]["rule_hits"]["second"] == 1


async def with_a_worker(folder):
    before = set(psutil.Process().children())
    recordings = read_recordings([folder]).recordings
    playing = asyncio.create_task(workers.replay_on_cores(recordings, DIRECT, 2, lambda _: None))
    started = set()
    while not started:
        await asyncio.sleep(0.05)
        started = set(psutil.Process().children()) - before
    return playing, started.pop()


async def test_an_interrupted_replay_leaves_no_process(every_format):
    playing, worker = await with_a_worker(every_format)
    playing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await playing
    assert not worker.is_running()


async def test_a_process_that_is_killed_is_an_error(every_format):
    playing, worker = await with_a_worker(every_format)
    worker.kill()
    with pytest.raises(workers.WorkerError, match="ended with status"):
        await playing


def test_a_file_that_only_this_process_can_open_gives_the_same_figures(tmp_path, monkeypatch):
    log = Transcript()
    log.exchange("One")
    log.exchange("Two")

    def on(cores):
        monkeypatch.setattr(summary, "usable_cores", lambda: cores)
        with log.save(tmp_path / "s1.jsonl").open() as file:
            return json.loads(run(f"/dev/fd/{file.fileno()}", "--json").stdout)

    alone = on(1)
    assert alone["requests"] == 2
    assert on(2) == alone
