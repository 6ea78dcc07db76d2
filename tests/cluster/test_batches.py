"""Message Batches are booked once, at batch prices, when their results are read."""

import asyncio
import json
import random
import tracemalloc

import anthropic
import pytest

from proxy.gateway import batch_results
from proxy.http import Headers, Request, Response, TransportError
from proxy.ledger.period import DAY
from proxy.simulator import Reply, Simulator
from tests.support.agent import rules
from tests.support.books import command, report
from tests.support.gateway import HAIKU, HEADERS, OPUS, running, until
from tests.support.in_process import in_process
from tests.support.team import HELLO, start_team  # noqa: F401

BATCHES = "/v1/messages/batches"


def requests(*models):
    return [{"custom_id": f"r{n}", "params": HELLO | {"model": m}} for n, m in enumerate(models)]


async def create(rig, *models, headers=None):
    answer = await rig.post({"requests": requests(*models)}, headers, BATCHES)
    return f"{BATCHES}/{answer.json['id']}"


async def test_a_batch_is_outstanding_until_it_is_read_and_then_booked_once(start, url):
    first, second = await start(url)
    place = {"data_dir": first.data_dir, "url": url}
    first.clock.now -= 5 * DAY
    path = await create(first, OPUS, HAIKU, "no-such-model")
    assert (await second.get(path, HEADERS)).json["processing_status"] == "ended"
    before = await report(**place)
    assert [batch["requests"] for batch in before["outstanding_batches"]] == [3]
    assert (before["requests"], before["unsettled"]) == (0, [])
    assert "1 batch outstanding" in (await command("report", **place)).stdout
    assert b"1 batch outstanding" in (await first.get("/")).raw

    reads = [node.get(f"{path}/results", HEADERS) for node in (first, second, first)]
    relayed = {answer.raw for answer in await asyncio.gather(*reads)}
    async with first.session.get(f"{first.upstream}{path}/results", headers=HEADERS) as direct:
        assert relayed == {await direct.read()}
    await command("database", "prune", "--keep-days", "1", **place)
    await second.get(f"{path}/results", HEADERS)

    after, billed = await report(**place), first.simulator.total_usd
    assert (after["requests"], after["errors"], after["outstanding_batches"]) == (3, 1, [])
    assert (after["actual_usd"], after["saved_usd"]) == (pytest.approx(billed), 0)
    assert len(first.records) == 3
    for model in (OPUS, HAIKU):
        await first.post(HELLO | {"model": model}, direct=True)
    assert first.simulator.total_usd == pytest.approx(3 * billed)


async def test_a_batch_counts_once_against_its_creators_budget(start_team, url):  # noqa: F811
    budgets = {"each": {"per": "key", "period": "day", "stop_usd": 1}}
    team = await start_team(rules("lossless", budgets=budgets), url)
    rig, (ann, bob) = team.rig, [await team.key(name, "--allow=batches") for name in ("ann", "bob")]
    rig.simulator.responder = lambda request: Reply(output_tokens=60_000)
    for _ in range(2):
        path = await create(rig, OPUS, headers=ann)
        for reader in (bob, ann):
            assert (await rig.get(f"{path}/results", reader)).status == 200
    batch = {"requests": requests(OPUS)}
    assert b"budget" in (await rig.post(batch, ann, BATCHES)).raw
    assert (await rig.post(batch, bob, BATCHES)).status == 200
    [group] = (await team.json("report", "--by", "key"))["groups"]
    assert (group["key"], group["actual_usd"]) == ("ann", pytest.approx(1.2, abs=0.01))


async def test_results_that_the_sdk_fetches_from_the_provider_are_booked_too(tmp_path):
    async with running(tmp_path) as rig:
        async with anthropic.AsyncAnthropic(base_url=rig.url, api_key="sk-test") as client:
            batch = await client.messages.batches.create(requests=requests(OPUS, HAIKU))
            results = [each async for each in await client.messages.batches.results(batch.id)]
        await until(lambda: len(rig.records) == len(results) == 2)
        assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


class Results(Simulator):
    """Answers every request with what `chunks` yields."""

    async def send(self, request):
        return Chunked(self.chunks())


class Chunked(Response):
    def __init__(self, chunks):
        super().__init__(200, Headers())
        self._chunks = chunks

    async def read_chunk(self):
        return next(self._chunks, b"")

    async def aclose(self):
        pass


def line(number, text="ok", **more):
    usage = {"input_tokens": 10**6, "output_tokens": 0}
    message = {"model": OPUS, "content": [{"type": "text", "text": text}], "usage": usage} | more
    result = {"type": "succeeded", "message": message}
    return json.dumps({"custom_id": f"r{number}", "result": result}).encode()


async def read(rig, chunks):
    rig.simulator.chunks = chunks
    request = Request("GET", f"{BATCHES}/msgbatch_1/results", Headers(HEADERS), b"")
    return await rig.gateway.send(request)


@pytest.mark.parametrize("seed", range(5))
async def test_results_are_booked_once_however_they_are_ordered_split_and_cut(seed):
    rng = random.Random(seed)
    lines = [line(n, rng.choice(["é", "\ud83d", "a\nb"])) for n in range(40)]
    lines += [b"", b"{", b"[]", b'{"custom_id": 1}', line(40, stop_reason="refusal"), line(0)]
    async with in_process(simulator=Results) as rig:
        for is_cut in (True, True, False, False):
            rng.shuffle(lines)
            whole = rng.choice([b"\n", b"\r\n"]).join(lines)
            cuts = sorted(rng.sample(range(1, len(whole)), 30))
            parts = [whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

            def cut_short(parts=parts):
                yield from parts[: rng.randrange(len(parts))]
                raise TransportError

            if is_cut:
                with pytest.raises(TransportError):
                    await (await read(rig, cut_short)).read()
            else:
                assert await (await read(rig, parts.__iter__)).read() == whole
    assert sorted(record.actual_usd for record in rig.records) == [0] + [pytest.approx(2)] * 40


async def test_results_are_never_held_whole(monkeypatch):
    monkeypatch.setattr(batch_results, "MAX_LINE_BYTES", 2**20)

    def chunks():
        yield from (line(n, "a" * 2**18) + b"\n" for n in range(100))
        yield from (b"a" * 2**18 for _ in range(100))
        yield b"\n" + line(100)

    async with in_process(simulator=Results) as rig:
        results, size = await read(rig, chunks), 0
        tracemalloc.start()
        while chunk := await results.read_chunk():
            size += len(chunk)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert len(rig.records) == 101 and peak < size / 5
