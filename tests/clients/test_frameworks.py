"""Frameworks finish a tool loop with their defaults, or are told the one setting that they need."""

import pytest

from tests.dialects.recipes import blocks_of
from tests.support.frameworks import ANSWER, run_loops, upstream_errors
from tests.support.sandbox import sandboxed


@sandboxed
async def test_the_anthropic_tool_runner(tmp_path):
    lines, rig = await run_loops(tmp_path, "anthropic-sdk", "anthropic_loop.py")
    assert (lines, upstream_errors(rig)) == ([ANSWER], [])
    assert [body["thread"]["type"] for body in rig.sent] == ["create", "continue", "continue"]
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


@sandboxed
async def test_the_vercel_ai_sdk_is_told_not_to_store(tmp_path):
    (advice, *answers), rig = await run_loops(tmp_path, "vercel-ai", "vercel_ai_loop.cjs")
    assert "providerOptions: { openai: { store: false } }" in advice
    assert (answers, upstream_errors(rig)) == ([ANSWER] * 3, [])
    assert len(blocks_of(rig.sent[3], "thinking")) == 2
