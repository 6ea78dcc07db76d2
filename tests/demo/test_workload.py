import time

from proxy.cli.demo import DemoClock, staged, workload
from proxy.ledger.totals import Selection
from proxy.storage.store import open_books

DAY = 86_400


def test_a_seed_gives_the_same_work_over_the_last_few_days():
    end = time.time()
    steps = workload(end)
    assert steps == workload(end) != workload(end, seed=1)
    times = [step.at for step in steps]
    assert times == sorted(times)
    assert end - 3 * DAY < times[0] < end - 2 * DAY
    assert end - 600 < times[-1] < end


async def test_it_shows_waste_and_trouble_as_well_as_savings(tmp_path):
    end = time.time()
    steps = workload(end)
    async with staged(tmp_path, DemoClock(steps[0].at)) as stage:
        await stage.play(steps)
        await stage.idle_until(end)
        # Keep-alives still to come would be spend that the demo's bill leaves out.
        assert stage.server.gateway.next_keepalive_at() is None
    with open_books(tmp_path) as books:
        totals = books.totals(Selection())
        conversations = books.groups(Selection(), "conversation")
        records = [record for name in conversations for record in books.conversation(name)]

    levers_used = {lever for lever, usd in totals.by_lever.items() if usd}
    assert levers_used >= {"cache_markers", "cache_lifetime", "formats", "routing"}
    assert totals.keepalives > 0
    assert totals.tool_search_off > 0
    assert {record.status for record in records} == {200, 529}
    assert {record.tier for record in records} >= {"haiku", "sonnet", "opus"}
    assert {record.role for record in records} == {"main", "subagent", "compaction"}
    assert {record.escalation for record in records} - {"", "overloaded"}
    assert {name for record in records for name in record.tokens_saved} == {"json", "toon"}
    timestamped = {r.project for r in records if r.miss and r.miss.cause == "system_changed"}
    assert timestamped == {"analytics"}
