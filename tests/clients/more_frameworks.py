"""The slower framework tests. They run only when this file is named; docs/clients.md says how."""

from tests.dialects.recipes import blocks_of
from tests.support.frameworks import ANSWER, run_loops, upstream_errors
from tests.support.sandbox import sandboxed


@sandboxed
async def test_pydantic_ai(tmp_path):
    lines, rig = await run_loops(tmp_path, "pydantic-ai", "pydantic_ai_loop.py")
    assert (lines, upstream_errors(rig)) == ([ANSWER] * 3, [])


@sandboxed
async def test_langgraph(tmp_path):
    lines, rig = await run_loops(tmp_path, "langgraph", "langgraph_loop.py")
    assert (lines, upstream_errors(rig)) == ([ANSWER] * 2, [])


@sandboxed
async def test_the_openai_agents_sdk_is_pointed_at_aliases(tmp_path):
    (advice, answer), rig = await run_loops(tmp_path, "openai-agents", "openai_agents_loop.py")
    assert "aliases: {'gpt-*': sonnet}" in advice
    assert (answer, upstream_errors(rig)[1:]) == (ANSWER, [])
    assert rig.sent[-1]["tools"][0]["strict"]
    assert len(blocks_of(rig.sent[-1], "thinking")) == 2


@sandboxed
async def test_the_openai_agents_sdk_with_an_alias(tmp_path):
    rules = "version: 1\naliases: {'gpt-*': sonnet}\n"
    lines, rig = await run_loops(tmp_path, "openai-agents", "openai_agents_loop.py", rules)
    assert (lines, upstream_errors(rig)) == ([ANSWER], [])
