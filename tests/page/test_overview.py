import asyncio
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.ledger.period import DAY, HOUR, timestamp
from proxy.ledger.record import Correction
from proxy.ledger.totals import Totals
from proxy.reporting.page import tables, views
from proxy.reporting.page.address import Address
from proxy.reporting.page.charts import SpendChart, lever_bars
from proxy.reporting.report import ASSUMPTION, EFFORT_SOURCE
from proxy.storage.sqlite import FILE_NAME
from tests.page.harness import Page
from tests.support.gateway import HAIKU, running
from tests.support.ledger import NOON, call


async def test_an_empty_ledger_says_how_to_point_an_agent_at_this_gateway(site):
    page = await site.page()

    assert f"export ANTHROPIC_BASE_URL={site.url} " in page.text
    assert f"export OPENAI_BASE_URL={site.url}/v1 " in page.text
    assert "ENABLE_TOOL_SEARCH=true" in page.text


@pytest.mark.parametrize(
    "headers",
    [
        {"x-forwarded-proto": "https, http", "x-forwarded-host": "thrift.example"},
        {"forwarded": "for=127.0.0.1;proto=https;host=thrift.example"},
    ],
)
async def test_the_welcome_gives_the_address_that_a_proxy_names(site, headers):
    async with site.session.get(site.url, headers=headers) as response:
        assert "ANTHROPIC_BASE_URL=https://thrift.example " in Page(await response.text()).text


async def test_an_empty_period_is_not_an_empty_ledger(site):
    await site.book(call(1.0, at=NOON - 90 * DAY))
    page = await site.page()

    assert "No billed calls in the last 30 days" in page.text
    assert "ANTHROPIC_BASE_URL" not in page.text


@pytest.mark.parametrize(
    ("since", "requests"),
    [("today", 1), ("24h", 2), ("7d", 3), ("30D", 4), ("all", 5), ("", 5), ("month", 3)],
)
async def test_the_period_picker(site, since, requests):
    await site.book(*(call(1.0, at=NOON - days * DAY) for days in (0, 0.8, 5, 20, 400)))

    assert (await site.page(since=since)).figures["requests"] == requests


async def test_losses_are_shown_as_losses(site):
    await site.book(call(10.0, savings={"routing": -3.0, "formats": 1.0}))
    page = await site.page()

    assert (page.shown["saved_usd"], page.shown["routing"]) == ("-$2.00", "-$3.00")
    assert "Saved (a loss)" in page.text
    assert "Routing lost $3.00 in the last 30 days" in page.text
    assert page.html.count('<rect class="lost"') == 2  # Its hour, and its lever.
    assert ASSUMPTION in page.text


async def test_incomplete_and_unpriced_calls_are_shown_as_such(site):
    await site.book(call(1.0, outcome="incomplete"), call(priced=False, model="mystery"))
    page = await site.page()

    assert "1 incomplete call: cut short, so more may have been billed" in page.text
    assert "1 unpriced call: left out of the dollars" in page.text
    assert "mystery unpriced" in page.text


async def test_a_subscriber_sees_their_traffic_without_looking_for_it(site):
    await site.book(call(3.0, subscription=True))
    page = await site.page()

    assert "Notional spend $3.00" in page.text


async def test_tables_keep_the_dearest_and_add_up_the_rest(site):
    await site.book(*(call(float(n), conversation=f"c{n}", project=f"p{n}") for n in range(1, 12)))
    page = await site.page(by="project")

    assert page.named("conversation-") == [f"c{n}" for n in range(11, 3, -1)]
    assert page.named("group-") == [f"p{n}" for n in range(11, 3, -1)]
    assert page.text.count("All others 3 $6.00") == 2


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"since": "last tuesday"}, "Cannot read 'last tuesday' as a time"),
        ({"since": "2026-12-09", "until": "2026-12-01"}, "The period is empty"),
        ({"by": "colour"}, "`by` cannot be 'colour'. Use class, rule, project, client, key, team"),
        ({"billing": "cash"}, "`billing` cannot be 'cash'"),
        ({"page": "0"}, "`page` cannot be '0'"),
        ({"conversation": "x" * 300}, "`conversation` is longer than 256 characters"),
    ],
)
async def test_a_bad_address_names_the_cause(site, query, cause):
    page = await site.page(**query)

    assert page.status == 400
    assert cause in page.text


async def test_a_lost_ledger_is_reported(site, tmp_path):
    (tmp_path / FILE_NAME).unlink()
    page = await site.page()

    assert page.status == 503
    assert "There is no ledger in" in page.text


async def test_the_policy_allows_nothing_from_elsewhere_and_nothing_inline(site):
    async with site.session.get(site.url) as response:
        policy = response.headers["content-security-policy"]

    assert policy.startswith("default-src 'none'")
    assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}


async def test_a_slow_read_holds_up_no_request(tmp_path, monkeypatch):
    reading, finish, open_books = threading.Event(), threading.Event(), views.open_books

    def slowly(*place):
        reading.set()
        finish.wait(20)
        return open_books(*place)

    monkeypatch.setattr(views, "open_books", slowly)
    body = {"model": HAIKU, "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}
    async with running(tmp_path) as rig:
        page = asyncio.create_task(rig.get("/"))
        await asyncio.to_thread(reading.wait, 20)
        answer = await rig.post(body)
        still_reading = not page.done()
        finish.set()

        assert (answer.status, still_reading, (await page).status) == (200, True, 200)


@given(st.dictionaries(st.integers(0, 4000), st.floats(0, 1e6), min_size=1), st.booleans())
def test_the_chart_holds_every_dollar_within_its_axis(spend, hourly):
    starts = {n: NOON + (n % 60 * HOUR if hourly else n * DAY) for n in spend}
    times = {
        timestamp(starts[n])[: 20 if hourly else 10]: Totals(requests=1, actual_usd=usd)
        for n, usd in spend.items()
    }
    chart = SpendChart.of(times, hourly)
    drawn = [column.totals.actual_usd for column in chart.columns]

    assert sum(drawn) == pytest.approx(sum(totals.actual_usd for totals in times.values()))
    assert max(drawn) <= chart.axis.top * (1 + 1e-9)
    assert len(drawn) <= 92
    assert len({label for _, label in chart.axis.ticks}) == len(chart.axis.ticks)


def test_losses_go_left_of_the_zero_that_gains_start_from():
    bars = lever_bars(Totals(routing_usd=-1.0, formats_usd=3.0))

    assert (bars["routing"], bars["formats"]) == ((0, 0.25), (0.25, 0.75))


def test_a_link_keeps_an_end_date_with_the_usual_start():
    assert Address(until="yesterday").link(by="rule") == "./?since=30d&until=yesterday&by=rule"


async def test_corrections_and_the_effort_estimate_are_shown_apart(site):
    wrong = Correction("chore", "<b>easy", "haiku")
    await site.book(call(1.0, correction=wrong, effort="low", effort_estimate_usd=0.25))
    page, timeline = await site.page(), await site.page(conversation="talk")

    assert "chore <b>easy haiku 1" in page.text
    assert "1 request ran at lower effort, which saved an estimated $0.2500" in page.text
    assert "lowered to low, which saved an estimated $0.2500" in timeline.text
    assert "an answer from haiku, of class chore, by the rule <b>easy" in timeline.text
    for each in (page, timeline):
        assert EFFORT_SOURCE in each.text and each.figures["saved_usd"] == 0


async def test_an_opened_table_stops_at_a_stated_limit_and_still_adds_up(site, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_A_PAGE", 10)
    monkeypatch.setattr(tables, "MOST_ROWS", 20)
    await site.book(*(call(float(n), project=f"p{n}") for n in range(1, 26)))
    page = await site.page(by="project", table="breakdown", page=99)

    assert page.named("group-") == [f"p{n}" for n in range(15, 5, -1)]
    assert f"All others 15 ${sum(range(1, 26)) - sum(range(6, 16))}.00" in page.text
    assert "Only the first 20 rows are listed" in page.text
