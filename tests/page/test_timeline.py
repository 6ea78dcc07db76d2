from proxy.ledger.record import CacheMiss, Decision, Option, Usage
from proxy.reporting.page.timeline import CALLS_A_PAGE
from tests.support.ledger import NOON, call

ROUTING = Decision(
    "routing",
    "middling",
    "it is the cheapest that will do",
    (
        Option("small", note="below the floor"),
        Option("middling", 0.25, {"this request": 0.05, "later writes": 0.2}),
    ),
)


async def test_each_call_shows_its_cache_use_and_its_decisions(site):
    await site.book(
        call(0.1, id="a", model="middling", usage=Usage(7, 0, 9000), decisions=(ROUTING,)),
        call(0.01, id="b", at=NOON + 280, kind="keepalive", usage=Usage(0, 9000)),
        call(
            0.2,
            id="c",
            at=NOON + 1480,
            usage=Usage(0, 0, 0, 9500),
            miss=CacheMiss("expired", "after 25 min", 9000, 0.17),
        ),
        call(9.0, id="elsewhere", conversation="another"),
    )
    page = await site.page(conversation="talk")

    assert page.named("call-") == ["a", "b", "c"]
    assert page.shown["actual_usd"] == "$0.3100"
    for expected in (
        "middling 9,007 0 9,000 $0.1000",
        "Routing middling it is the cheapest that will do",
        "small below the floor ruled out",
        "middling chosen this request $0.0500 · later writes $0.2000 $0.2500",
        "keep-alive 9,000 9,000 0",
        "20 min later",
        "expired (after 25 min): 9,000 tokens, $0.1700 extra",
        "0 for 5m, 9,500 for 1h",
    ):
        assert expected in page.text


async def test_a_long_conversation_comes_in_pages_with_its_whole_bill_on_each(site):
    await site.book(*(call(1.0, id=str(n), at=NOON + n) for n in range(CALLS_A_PAGE + 2)))
    first, last = [await site.page(conversation="talk", page=page) for page in (1, 99)]

    assert first.named("call-") + last.named("call-") == list(map(str, range(CALLS_A_PAGE + 2)))
    assert first.figures["actual_usd"] == last.figures["actual_usd"] == CALLS_A_PAGE + 2


async def test_billed_and_notional_dollars_are_not_added_together(site):
    await site.book(call(2.0), call(5.0, subscription=True), call(priced=False))
    page = await site.page(conversation="talk")

    assert "Spent $2.00" in page.text
    assert "Notional spend $5.00" in page.text
    assert "1 unpriced call" in page.text


async def test_an_unknown_conversation(site):
    page = await site.page(conversation="nobody")

    assert page.status == 404
    assert "no calls under 'nobody'" in page.text
