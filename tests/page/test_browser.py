"""In headless Chromium. The tests move the tab's clock, so none waits for a poll."""

import pytest_asyncio
from playwright.async_api import expect

from proxy.ledger.record import CacheMiss, Decision, Option, Usage
from tests.page.harness import IN_BROWSER, ledger_page, shows
from tests.support.gateway import running
from tests.support.ledger import NOON, call

pytestmark = IN_BROWSER

MARKUP = "<img src=x onerror=alert(1)>\"'</svg><b id=made>&amp;{{7*7}}"


@pytest_asyncio.fixture(loop_scope="module")
async def site(tmp_path):
    async with ledger_page(tmp_path) as served:
        yield served


async def test_markup_sent_as_a_tag_or_a_model_shows_as_text(tab, tmp_path):
    requested = []
    tab.on("request", lambda request: requested.append(request.url))
    body = {"model": MARKUP, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    async with running(tmp_path) as rig:
        await tab.goto(f"{rig.url}/?by=project")
        await expect(tab.locator("h1")).to_have_text("The gateway is ready")
        await rig.post(body, {"x-tokenthrift-project": MARKUP})

        await shows(tab, "#models", MARKUP)
        for reached in ("a live update", "a reload"):
            for part in ("#models", "#breakdown", "#conversations"):
                await expect(tab.locator(part), reached).to_contain_text(MARKUP)
            assert await tab.locator("main img, #made").count() == 0
            await tab.reload()
        await tab.click("#conversations a")
        await expect(tab.locator(".subtitle")).to_contain_text(MARKUP)
        await expect(tab.locator(".call summary")).to_contain_text(MARKUP)

        assert await tab.locator("main img, #made").count() == 0
        assert all(url.startswith(rig.url) for url in requested)
        assert tab.complaints == []


async def test_any_text_stays_text_and_fits_a_narrow_window_in_both_schemes(tab, site):
    text = f"{MARKUP}\u202e{'w' * 150}"
    named = ("id", "conversation", "project", "model", "requested_model", "rule", "task_class")
    await site.book(
        call(
            12345.0,
            **dict.fromkeys(named, text),
            usage=Usage(1, 200_000, 3000),
            savings={"routing": -2345.0},
            miss=CacheMiss("system_changed", text, 9, 500.0),
            decisions=(Decision("class", text, text, (Option(text, 1.0, {text: 1.0}, text),)),),
        )
    )
    await tab.set_viewport_size({"width": 340, "height": 700})
    await tab.goto(site.url)
    backgrounds = set()
    for scheme, control in (("light", ".spend summary"), ("dark", ".call summary")):
        await tab.emulate_media(color_scheme=scheme)
        await tab.click(control)
        backgrounds.add(await tab.evaluate("getComputedStyle(document.body).backgroundColor"))

        assert f"{MARKUP}\\u202ew" in await tab.inner_text("main")
        assert await tab.locator("main img, #made").count() == 0
        assert await tab.evaluate("document.documentElement.scrollWidth") == 340
        if scheme == "light":
            await tab.click("#conversations a")
    assert len(backgrounds) == 2
    assert tab.complaints == []


async def test_an_update_keeps_scroll_focus_selection_and_what_was_typed(tab, site):
    await site.book(*(call(float(n), conversation=f"c{n}", project=f"p{n}") for n in (1, 2, 3)))
    await tab.goto(site.url)
    await tab.click(".custom summary")
    await tab.fill("[name=since]", "2026-1")
    await tab.focus("#conversation-c1 a")
    await tab.evaluate(
        "getSelection().selectAllChildren(document.querySelector('#conversation-c1'))"
    )
    place = "[scrollY, document.activeElement.href, String(getSelection()).trim()]"
    before = await tab.evaluate(place)
    assert before[0] > 0
    assert "$1.00" in before[2]

    await site.book(call(10.0, conversation="c1"))
    await shows(tab, "[data-figure=actual_usd]", "$16.00")

    assert await tab.locator("#conversations bdi").all_inner_texts() == ["p1", "p3", "p2"]
    assert await tab.evaluate(place) == before
    assert await tab.input_value("[name=since]") == "2026-1"
    await expect(tab.locator("[name=since]")).to_be_visible()

    await tab.evaluate("getSelection().removeAllRanges()")
    await shows(tab, "#conversation-c1", "$11.00")
    assert tab.complaints == []


async def test_the_keyboard_reaches_a_decision_and_its_address_can_be_shared(tab, site):
    decision = Decision("routing", "small", "a plain lookup")
    await site.book(call(1.0, id="one", decisions=(decision,), at=NOON - 3 * 86400))
    await tab.goto(f"{site.url}/?since=today")

    async def press(selector):
        for _ in range(30):
            await tab.keyboard.press("Tab")
            if await tab.locator(f"{selector}:focus-visible").count():
                return await tab.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {selector}")

    for link in ("a[href*='7d']", "#conversations a"):
        async with tab.expect_navigation():
            await press(link)
    await press(".call summary")
    await expect(tab.get_by_text("a plain lookup")).to_be_visible()
    await press(".facts a")
    await expect(tab).to_have_url(f"{site.url}/?since=7d&conversation=talk#call-one")

    await tab.reload()
    await expect(tab.get_by_text("a plain lookup")).to_be_visible()
    await site.book(call(1.0, id="two"))
    await shows(tab, "#calls", "two")
    await expect(tab.get_by_text("a plain lookup")).to_be_visible()


async def test_it_says_when_it_is_not_live_and_recovers(tab, site):
    await site.book(call(1.0))
    await tab.goto(site.url)

    await tab.context.set_offline(True)
    await shows(tab, "#status", "not answering")
    await expect(tab.locator("[data-figure=actual_usd]")).to_have_text("$1.00")
    await tab.context.set_offline(False)
    await shows(tab, "#status", "Live")

    await tab.click("#pause")
    await site.book(call(1.0))
    await tab.clock.run_for(60_000)
    await tab.wait_for_timeout(200)
    await expect(tab.locator("[data-figure=actual_usd]")).to_have_text("$1.00")
    await tab.click("#pause")
    await shows(tab, "[data-figure=actual_usd]", "$2.00")
