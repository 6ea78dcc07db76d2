from tests.page.harness import Page
from tests.support.agent import CODE, Agent, rules
from tests.support.gateway import running


async def page(rig, query=""):
    answer = await rig.get(f"/?since=all&{query}")
    return Page(answer.raw.decode(), answer.status)


async def test_the_page_shows_what_the_report_does_with_names_as_text(tmp_path, report):
    async with running(tmp_path) as rig:
        await rig.restart(rules(holdout=0.5), capture=True)
        for project in ("<i id=x>shop", "<i id=x>shop", "blog"):
            agent = Agent(rig, headers={"x-tokenthrift-project": project})
            await agent.say(CODE, calls="Read", arguments={"file_path": "<b id=y>.py"})
            await agent.give("text")
        front, shown = await page(rig), await page(rig, "view=context&project=<i id=x>shop")
        other, unknown = [await page(rig, f"view=context&project={p}") for p in ("blog", "none")]
        earlier = await page(rig, "view=context&until=2001-01-01")
        assert (await page(rig, "view=rot")).status == 400

    context = report(rig.data_dir, "--json", "--context")["context"]
    shop, blog = sorted(context["projects"], key=lambda each: each["project"])
    assert "Context debt: $" in front.text
    assert "That is not enough data" in front.text
    assert (
        shown.figures["debt_usd"] == context["debt"]["file_usd"] + context["debt"]["text_usd"] > 0
    )
    assert shown.figures["prompt_tokens.schemas"] == context["prompt_tokens"]["schemas"] > 0
    assert shown.figures["never_called_usd"] == shop["never_called_usd"]
    assert other.figures["never_called_usd"] == blog["never_called_usd"]
    assert "<i id=x>shop" in shown.text
    assert "<b id=y>.py" in shown.text
    assert not {"x", "y"} & set(shown.ids)
    assert "That project had no calls" in unknown.text
    assert "No requests were observed" in earlier.text
