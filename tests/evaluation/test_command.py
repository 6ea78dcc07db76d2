import asyncio
import json
import os
import signal
import sys
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from proxy.simulator import Fault, PlantedQuality, PlantedWorkload, Simulator, Skill, create_app
from proxy.simulator.example_workloads import EXAMPLES, example_lines
from tests.support.agent import DESIGN, Agent, table
from tests.support.captures import cli
from tests.support.gateway import HAIKU, OPUS, SONNET, listening, running, until
from tests.support.upstreams import serving_with

KEY = "sk-test-a-key-that-must-stay-secret"
QUICK = ("--margin", "0.2", "--candidate", "haiku")
EQUAL = PlantedWorkload("equal", {"haiku": Skill(1), "opus": Skill(1)})


def write(folder, lines):
    (folder / "requests.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def lines_of(workload, count=30, **more):
    return [
        {"request": workload.request(item) | more, "expected": workload.expected(item)}
        for item in range(count)
    ]


def arguments(folder, url, *more, file="requests.jsonl"):
    return ["evaluate", folder / file, "--upstream", url, "--data-dir", folder / "own", *more]


async def evaluate(folder, url, *more, **named):
    return await cli(*arguments(folder, url, *more, **named), env={"ANTHROPIC_API_KEY": KEY})


async def summary(folder, url, *more, **named):
    result = await evaluate(folder, url, "--yes", "--json", *more, **named)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def only(found):
    [workload] = found["workloads"]
    return workload["candidates"][0]


@asynccontextmanager
async def planted(*workloads):
    simulator = Simulator(responder=PlantedQuality(workloads))
    async with listening(create_app(simulator)) as url:
        yield simulator, url


def plain_upstream(answer, seen):
    """Answers in whole JSON whatever is asked, and knows nothing of judges."""

    async def handler(request):
        seen.append(body := await request.json())
        text, tokens = await answer(body)
        usage = {"input_tokens": 30, "output_tokens": tokens}
        return web.json_response({"content": [{"type": "text", "text": text}], "usage": usage})

    return listening(serving_with(handler))


async def test_each_workload_is_pinned_to_its_cheapest_passing_model(tmp_path):
    write(tmp_path, example_lines())
    async with running(tmp_path, responder=PlantedQuality(EXAMPLES)) as rig:
        result = await evaluate(tmp_path, rig.upstream, "-y", "--write-rules", rig.rules_file)
        assert result.exit_code == 0, result.output
        shown = " ".join(result.stdout.split())
        assert f"Spent ${rig.simulator.total_usd:.4f} of $5.00" in shown
        assert "model-judged" in shown and "does not prove that a long agent loop" in shown
        assert "candidates done" in result.stderr
        assert len(rig.simulator.calls) < 1000, "all the samples would take 6,400"

        checked = await cli("rules", "check", rig.rules_file)
        assert (checked.exit_code, checked.stderr) == (0, "")
        await rig.restart(rig.rules_file.read_text())
        served = {each.name: (await rig.post(each.request(9999))).model for each in EXAMPLES}
    assert served == {"easy": HAIKU, "middling": SONNET, "hard": OPUS, "wordy": OPUS}


async def test_captures_lead_to_a_lower_effort_and_route_nothing_else(tmp_path):
    job = PlantedWorkload("job", {"opus": Skill(1, 100), "opus:low": Skill(1, 20)})
    named = {"x-tokenthrift-workload": "night: *batch* #1"}
    async with running(tmp_path, responder=PlantedQuality([job])) as rig:
        await rig.restart("lossless", capture=True)
        for item in range(25):
            await rig.post(job.request(item) | {"stream": True}, named)
        await rig.stop()
        options = ("--margin", "0.2", "--candidate", "opus:low", "--rules", "lossless")
        found = await summary(
            tmp_path, rig.upstream, *options, "--write-rules", rig.rules_file, file="data/captures"
        )
        assert found["workloads"][0]["choice"] == "opus:low"
        await rig.restart(rig.rules_file.read_text())
        assert rig.record_of(await rig.post(job.request(99), named)).effort == "low"
        easy = {"messages": [{"role": "user", "content": "Translate to French: 'good night'"}]}
        assert (await rig.post(job.request(0) | easy)).model == OPUS


async def test_a_captured_loop_whose_results_were_rewritten_can_be_sent_again(tmp_path):
    async with running(tmp_path) as rig:
        await rig.restart("lossless", capture=True)
        agent = Agent(rig)
        await agent.say(DESIGN, calls="list_orders")
        await agent.give(table(), calls="list_orders")
        assert agent.record.tokens_saved
        await agent.give("No more.")
        await rig.stop()
        found = await summary(tmp_path, rig.upstream, file="data/captures")
    samples = [each["samples"] for each in found["workloads"][0]["candidates"]]
    assert (found["errors"], samples) == ({}, [3, 3, 3])


async def test_a_sorted_file_of_prose_and_an_upstream_that_cannot_judge(tmp_path):
    async def answer(body):
        asked = body["messages"][0]["content"]
        is_wrong = body["model"] == HAIKU and int(asked.split()[3]) >= 150
        return f"Having read all of '{asked[:30]}', I would say {'no' if is_wrong else 'yes'}.", 20

    write(tmp_path, ({"request": EQUAL.request(n) | {"stream": True}} for n in range(300)))
    async with plain_upstream(answer, []) as url:
        found = await summary(tmp_path, url, *QUICK, "--candidate", "sonnet")
    verdicts = [each["verdict"] for each in found["workloads"][0]["candidates"]]
    assert (verdicts, found["workloads"][0]["model"]) == (["fails", "passes"], SONNET)
    assert list(found["errors"]) == [f"{OPUS} as judge: it gave no verdict"]


async def test_the_limit_holds_with_calls_in_flight_and_answers_at_max_tokens(tmp_path):
    wordy = PlantedWorkload("wordy", {"haiku": Skill(1, 10**6), "opus": Skill(1, 10**6)})
    write(tmp_path, lines_of(wordy, max_tokens=4000))
    async with planted(wordy) as (simulator, url):
        for limit in (0.05, 0.3, 0.6):
            found = await summary(tmp_path, url, *QUICK, "--max-usd", limit, "--concurrency", 16)
            assert limit - 0.1 < simulator.total_usd <= limit
            assert found["spent_usd"] == pytest.approx(simulator.total_usd)
            assert (found["reached_max_usd"], only(found)["verdict"]) == (True, "not enough data")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
async def test_an_interrupted_run_resumes_without_paying_twice(tmp_path, how):
    seen, may_answer = [], asyncio.Event()

    async def answer(body):
        if len(seen) > 10:
            await may_answer.wait()
        return f"yes {KEY}", 5

    write(tmp_path, ({"request": EQUAL.request(item)} for item in range(40)))
    async with plain_upstream(answer, seen) as url:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "proxy", *map(str, arguments(tmp_path, url, "-y", *QUICK))),
            env=os.environ | {"ANTHROPIC_API_KEY": KEY},
        )
        await until(lambda: len(seen) > 10, seconds=60)
        process.send_signal(how)
        may_answer.set()
        assert await process.wait() == (130 if how == signal.SIGINT else -how)
        [journal] = (tmp_path / "own/evaluations").iterdir()
        with journal.open("ab") as file:
            file.write(b'{"type":"ended","ca')
        assert only(await summary(tmp_path, url, *QUICK))["verdict"] == "passes"
        assert max(Counter(map(json.dumps, seen)).values()) == 1
        calls = len(seen)
        await summary(tmp_path, url, *QUICK)
        assert len(seen) == calls
        await summary(tmp_path, url, *QUICK, "--fresh")
        assert len(seen) >= calls + 40
    assert KEY not in journal.read_text() and "belong" not in journal.read_text()
    assert journal.stat().st_mode & 0o077 == 0


async def test_a_rate_limit_is_retried_and_a_missing_model_is_no_evidence(tmp_path):
    write(tmp_path, lines_of(EQUAL))
    async with planted(EQUAL) as (simulator, url):
        simulator.fail_next(Fault(status=429, headers={"retry-after": "0"}, count=6))
        simulator.fail_next(Fault(status=404, model=SONNET, count=99))
        found = await summary(tmp_path, url, *QUICK, "--candidate", "sonnet")
    haiku, sonnet = found["workloads"][0]["candidates"]
    assert (haiku["verdict"], haiku["quality"]) == ("passes", 1)
    assert (sonnet["samples"], sonnet["reason"]) == (0, "calls kept failing")
    assert [error[:22] for error in found["errors"]] == [f"{SONNET}: 404"]


async def test_a_refused_key_stops_at_once(tmp_path):
    write(tmp_path, lines_of(EQUAL))
    async with planted(EQUAL) as (simulator, url):
        simulator.fail_next(Fault(status=401, message=f"bad key {KEY}"))
        result = await evaluate(tmp_path, url, "-y")
    assert (result.exit_code, len(simulator.calls)) == (1, 1)
    assert "401 bad key" in result.stderr and KEY not in result.output


async def test_the_users_command_grades(tmp_path):
    write(tmp_path, lines_of(EQUAL, 6))
    async with planted(EQUAL) as (_, url):
        broken = await evaluate(tmp_path, url, "-y", "--grade-command", "echo oops >&2; exit 3")
        assert broken.exit_code == 1 and "exited with 3" in broken.stderr
        command = f"""grep -q '"answer":"{EQUAL.expected(0)}"'"""
        found = only(await summary(tmp_path, url, *QUICK, "--grade-command", command))
    share = [EQUAL.expected(item) for item in range(6)].count(EQUAL.expected(0)) / 6
    assert (found["graded_by"], found["quality"]) == ({"command": 6}, pytest.approx(share))


async def test_what_could_act_is_never_sent_and_few_samples_say_how_many_are_needed(tmp_path):
    fetch = [{"type": "web_fetch_20260318", "name": "web_fetch"}]
    lines = [{"Request": EQUAL.request(n), "Expected ": EQUAL.expected(n)} for n in range(3)]
    text = "\r\n\r\n".join(map(json.dumps, lines + lines_of(EQUAL, 2, tools=fetch)))
    (tmp_path / "requests.jsonl").write_text(text, encoding="utf-8-sig")
    async with planted(EQUAL) as (simulator, url):
        found = await summary(tmp_path, url, *QUICK)
    assert not any(b"web_fetch" in call.body for call in simulator.calls)
    assert list(found["left_out"].values()) == [2]
    sent, unsent = (each["candidates"][0] for each in found["workloads"])
    assert (sent["graded_by"], unsent["samples"]) == ({"expected": 3}, 0)
    assert (sent["verdict"], unsent["reason"]) == ("not enough data", "no request can be sent")
    assert sent["samples_needed"] >= 20


@pytest.mark.parametrize(
    ("last_line", "more", "message"),
    [
        ("", (), "no terminal to ask at"),
        ('{"prompt": "hi"}', ("-y",), "requests.jsonl:3: it has no `request`"),
        ('{"request": {"model": "m"}}', ("-y",), ":3: in `request`: Object missing"),
        ("{", ("-y",), "requests.jsonl:3: "),
        ("", ("-y", "--max-usd", "nan"), "give a number"),
        ("", ("-y", "--candidate", "haiku:max"), "is not a candidate"),
        ("", ("-y", "--write-rules", "requests.jsonl"), "`evaluate` did not write it"),
        ("", ("-y", "--write-rules", "no/such/rules.yaml"), "its folder is missing"),
    ],
)
async def test_nothing_is_spent_on_a_mistake(tmp_path, monkeypatch, last_line, more, message):
    monkeypatch.chdir(tmp_path)
    lines = [*map(json.dumps, lines_of(EQUAL, 2)), last_line]
    (tmp_path / "requests.jsonl").write_text("\n".join(lines))
    async with planted(EQUAL) as (simulator, url):
        result = await evaluate(tmp_path, url, *more)
    assert result.exit_code != 0 and message in result.stderr
    assert simulator.calls == []
