"""Ordinary jobs on the page, in headless Chromium, on one seeded gateway with issued keys."""

import re
from unittest.mock import patch

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.page.harness import IN_BROWSER, shows
from tests.page.seeded import PROJECT, RULES, SECRET, SEEDED, UNUSED, empty_team, id_of, seeded_team
from tests.support.gateway import until
from tests.support.team import ADMIN

pytestmark = IN_BROWSER

VIEWS = ("", "by=key", "view=context", f"view=context&project={PROJECT}", "view=rules")
BROKEN_WORDS = """() => {
  const broken = [], range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/[A-Za-z0-9]{2,}/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def team(tmp_path_factory):
    async with seeded_team(tmp_path_factory.mktemp("team")) as seeded:
        yield seeded


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab(browser):
    """Signed in, and shared, since a new tab costs more than most of these tests."""
    page = await browser.new_page(extra_http_headers=ADMIN)
    await page.clock.install()
    return page


@pytest.fixture
def visit(tab, team):
    return lambda query="": tab.goto(f"{team.rig.url}/?{query}")


async def follow(tab, selector):
    async with tab.expect_navigation():
        await tab.locator(selector).dispatch_event("click")


async def submit(tab, selector, text):
    await tab.fill(selector, text)
    async with tab.expect_navigation():
        await tab.press(selector, "Enter")


async def text_of(tab, selector):
    return " ".join((await tab.inner_text(selector)).split())


async def figure(tab, selector):
    return float(await tab.locator(selector).first.get_attribute("value"))


async def save(rig, text, is_valid):
    before = rig.server.rules.status
    rig.rules_file.write_text(text)
    with patch("proxy.server.live_rules.SETTLE_SECONDS", 0):
        await until(lambda: rig.server.rules.status != before)
    assert (rig.server.rules.status.refused is None) == is_valid


async def test_the_rules_view_has_the_file_and_each_rules_hits_and_dollars(tab, team, visit):
    await visit()
    await follow(tab, ".views a:text('Rules')")
    groups = {each["key"]: each for each in (await team.json("report", "--by", "rule"))["groups"]}

    in_force = await text_of(tab, "#in-force")
    assert str(team.rig.rules_file) in in_force
    assert team.rig.server.rules().revision in in_force
    assert "project batch* → opus 2 $" in await text_of(tab, "#rule-nightly")
    assert await figure(tab, "#rule-nightly data") == groups["nightly"]["actual_usd"]
    assert "(hidden) → at least sonnet 0 $0.00" in await text_of(tab, "#rule-partners")
    assert "no longer in force 30" in await text_of(tab, "#other-retired")
    spent = await tab.locator("tbody td:nth-child(3) data").evaluate_all(
        "all => all.reduce((sum, each) => sum + Number(each.value), 0)"
    )
    assert spent == pytest.approx(sum(each["actual_usd"] for each in groups.values()))
    assert SECRET not in await tab.content()
    assert (await team.rig.get("/?view=rules")).status == 401


async def test_a_refused_edit_is_flagged_on_every_view_until_it_is_mended(tab, team, visit):
    revision = team.rig.server.rules().revision
    await visit("view=rules")
    await save(team.rig, RULES.replace("tier: opus", "tier: opsu"), is_valid=False)
    await shows(tab, ".refused", "line 5")

    for query in ("", "view=context", f"conversation={id_of(1)}", "since=soon", "by=colour"):
        await visit(query)
        flag = await text_of(tab, ".refused")
        assert "rules.yaml, line 5: rules.tier cannot be 'opsu'. Fix: did you mean 'opus'?" in flag
        assert f"Revision {revision} stays in force" in flag
    await save(team.rig, RULES, is_valid=True)
    await visit()
    assert await tab.locator(".refused").count() == 0


async def test_advice_follows_the_rules_in_force(tab, team, visit):
    await visit()
    assert "the class “debug”" in await text_of(tab, "#advice")  # Lookups cost more, on Haiku.

    await save(team.rig, RULES + "classes: {debug: haiku}\n", is_valid=True)
    await shows(tab, "#advice", "Nothing stands out")  # The rule “retired” is not in the file.
    await save(team.rig, RULES, is_valid=True)


async def test_spend_by_key_and_team_this_month_is_the_reports(tab, team, visit):
    await visit()
    await follow(tab, "a:text('This month')")
    for by, name in (("key", "continuous_integration_3"), ("team", "payments")):
        await follow(tab, f"#breakdown a:text-is('{by.title()}')")
        groups = (await team.json("report", "--by", by, "--since", "2026-12"))["groups"]
        (group,) = (each for each in groups if each["key"] == name)
        assert await figure(tab, f"#group-{name} data") == group["actual_usd"]
    assert await text_of(tab, "h1") == "Savings this month"


async def test_every_table_opens_in_full(tab, visit):
    for query, tables in (
        ("by=key", {"#breakdown tbody tr": 12, "#corrections tbody tr": 10}),
        ("", {"#models .meters li": 10}),
        ("view=context", {"#files tbody tr": 12, "#projects a": 11}),
    ):
        await visit(query)
        for rows, count in tables.items():
            assert await tab.locator(rows).count() < count
            await follow(tab, f"{rows.split()[0]}-pager a:text('Show all')")
            assert await tab.locator(rows).count() == count

    await visit()
    for table in ("conversations", "workloads"):
        rows = tab.locator(f"#{table} tbody tr[id]")
        await follow(tab, f"#{table} a:text('Show all')")
        listed = await rows.evaluate_all("all => all.map((row) => row.id)")
        await follow(tab, f"#{table} a:text('Page 2')")
        listed += await rows.evaluate_all("all => all.map((row) => row.id)")
        assert len(set(listed)) == len(listed) == SEEDED + 1


async def test_any_displayed_id_finds_its_conversation(tab, visit):
    await visit()
    dearest = SEEDED - 1
    shown = [await text_of(tab, f"#{table} tbody .id") for table in ("conversations", "workloads")]
    for text in (*shown, f" C{dearest} "):
        await submit(tab, "[type=search]", text)
        assert await text_of(tab, "h1") == f"Conversation {id_of(dearest)}"

    await submit(tab, "[type=search]", "c11")
    assert await tab.locator("#matches a").count() == 10


async def test_tools_never_called_come_first_and_are_all_listed(tab, visit):
    await visit(f"view=context&project={PROJECT}")
    names = await tab.locator("#tools tbody bdi").all_inner_texts()
    never = await tab.locator("#tools tr:has(.badge) bdi").all_inner_texts()

    assert sorted(never) == sorted([*UNUSED, "Bash"])
    assert names[: len(never)] == never
    assert sorted(names[len(never) :]) == ["Read", "list_orders", "web_search"]


async def test_a_project_has_one_cost_and_unsettled_calls_are_flagged(tab, team, visit):
    assert team.rig.keepalives
    period = "since=2026-12-10T12:03"
    await visit(f"{period}&by=project")
    spent = await figure(tab, f"#group-{PROJECT} data")
    await visit(f"{period}&view=context&project={PROJECT}")
    assert await figure(tab, "[data-figure=project_usd]") == spent

    assert "1 call unsettled" in await team.cli("report")
    for query in ("view=context", "view=rules", f"conversation={id_of(7)}", ""):
        await visit(query)
        assert "1 call unsettled" in await text_of(tab, "#unsettled-note")
    assert "dead0000beef0000" in await text_of(tab, "#unsettled")


async def test_a_mistyped_date_keeps_its_form_and_now_is_accepted(tab, visit):
    await visit("by=team")
    await tab.click(".custom summary")
    await tab.fill("[name=until]", "Now")
    await submit(tab, "[name=since]", "2026-13-01")
    assert "Cannot read '2026-13-01' as a time" in await text_of(tab, "[role=alert]")
    assert await tab.input_value("[name=since]") == "2026-13-01"

    await tab.fill("[name=until]", "now")
    await submit(tab, "[name=since]", "2026-12-10")
    assert await figure(tab, "[data-figure=requests]") == SEEDED / 20 + 2
    assert await text_of(tab, "#breakdown [aria-current]") == "Team"


async def test_no_name_breaks_mid_word_at_375_px(tab, team, visit):
    await tab.set_viewport_size({"width": 375, "height": 700})
    for query in (*VIEWS, f"conversation={team.rig.records[0].conversation}"):
        await visit(query)
        await tab.evaluate("document.querySelector('details.call')?.setAttribute('open', '')")
        assert await tab.evaluate(BROKEN_WORDS) == [], query
        assert await tab.evaluate("document.documentElement.scrollWidth") == 375, query
    await tab.set_viewport_size({"width": 1280, "height": 720})


async def test_the_welcome_fits_issued_keys_and_tls_and_a_new_token_asks_for_sign_in(
    browser, tmp_path
):
    tab, headers = await browser.new_page(), dict(ADMIN)
    await tab.clock.install()
    async with empty_team(tmp_path) as team:

        async def proxy(route):
            """Stands for a proxy that adds TLS and a path, and sets no forwarding header."""
            path = route.request.url.removeprefix("https://localhost/thrift")
            answer = await team.rig.get(path, headers)
            kind = answer.headers["content-type"]
            await route.fulfill(status=answer.status, body=answer.raw, content_type=kind)

        await tab.route("**/*", proxy)
        await tab.goto("https://localhost/thrift/")
        for _ in ("as loaded", "after a poll"):
            text = await text_of(tab, "#welcome")
            urls = set(re.findall(r"BASE_URL=(\S+)", text))
            assert urls == {"https://localhost/thrift", "https://localhost/thrift/v1"}
            await tab.evaluate("document.getElementById('status').textContent = ''")
            await shows(tab, "#status", "Live")
        assert "tokenthrift keys create" in text
        assert "tokenthrift run" not in text
        await tab.set_viewport_size({"width": 375, "height": 700})
        assert await tab.evaluate(BROKEN_WORDS) == []

        headers["authorization"] = "Bearer the-token-from-before"
        await shows(tab, "#status", "The admin token is no longer accepted")
        headers |= ADMIN
        await follow(tab, "button:text('Sign in'):visible")
        await expect(tab.locator("#status")).to_have_text("Live")
        await tab.close()
