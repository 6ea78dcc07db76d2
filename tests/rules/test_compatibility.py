import pytest

from routing_rules.compatibility import Needs, refusal
from routing_rules.loader import load_rules

CATALOGUE = load_rules("balanced").catalogue
MODELS = """
    fable-5-2 opus-5-6 sonnet-5-6 haiku-5-5   opus-5-5 sonnet-5-5 opus-5 sonnet-5
    opus-4-8 opus-4-7 opus-4-6 sonnet-4-6     haiku-4-5 fable-5-1 fable-5
"""
CLEAR_THINKING = frozenset({"clear_thinking_20251015"})


def tools(*types):
    return Needs(tool_types=frozenset(types))


# One mark for each of MODELS, in order: + accepts, - refuses.
MATRIX = [
    ("++++ ++++ ++++ +++", Needs()),
    ("++++ ++++ ++++ -++", Needs(thinking="adaptive")),
    ("---- ---- --++ +--", Needs(thinking="enabled")),
    ("---+ --++ ++++ +--", Needs(thinking="disabled")),
    ("---+ --++ ++++ ---", Needs(thinking="disabled", effort="high")),
    ("---- ---+ ++++ ---", Needs(thinking="disabled", effort="max")),
    ("---- ---- ---- ---", Needs(thinking="disabled", per_message_effort=True)),
    ("---- -+-- ---- ---", Needs(thinking="between_tools")),
    ("---- ---- ---- ---", Needs(thinking="between_tools", effort="xhigh")),
    ("---- ---- ---- ---", Needs(thinking="telepathic")),
    ("++++ ++++ ++++ -++", Needs(effort="max")),
    ("++++ ++++ ++-- -++", Needs(effort="xhigh")),
    ("++++ +++- ---- -+-", Needs(per_message_effort=True)),
    ("---+ --++ ++++ +-+", Needs(forced_tool_choice=True)),
    ("---+ --++ ++++ --+", Needs(forced_tool_choice=True, thinking="adaptive")),
    ("---- ---- ---- ---", Needs(forced_tool_choice=True, thinking="enabled")),
    ("---- ---- ---- +--", Needs(prefill=True)),
    ("---- ---- ---- ---", Needs(prefill=True, thinking="enabled")),
    ("---- ---- --++ +--", Needs(sampling=True)),
    ("---- ---- ---- ---", Needs(sampling=True, thinking="adaptive")),
    ("++++ +++- +--- -++", Needs(system_messages=True)),
    ("++++ ++++ ++++ -++", Needs(compaction=True)),
    ("++++ ++++ ++++ -++", Needs(context_edits=frozenset({"compact_20260112"}))),
    ("++++ ++++ ++++ +++", Needs(context_edits=frozenset({"clear_tool_uses_20250919"}))),
    ("++++ ++++ ---- -++", Needs(context_edits=CLEAR_THINKING)),
    ("++++ ++++ ++++ -++", Needs(context_edits=CLEAR_THINKING, thinking="adaptive")),
    ("---- ---- ---- ---", Needs(context_edits=CLEAR_THINKING, thinking="disabled")),
    ("---- ---- ---- ---", Needs(context_edits=frozenset({"forget_20990101"}))),
    ("+--- +-+- --+- ---", Needs(fast=True)),
    ("++++ ++++ ++++ -++", Needs(inference_geo=True)),
    ("---- ---- ---- ---", Needs(fallbacks=True)),
    ("++++ ++++ ---- -++", tools("computer_toolset_20260801")),
    ("---- --++ ++++ -++", tools("computer_20251124")),
    ("---- ---- ---- +--", tools("computer_20250124")),
    ("++++ ++++ ++++ +++", tools("web_search_20250305", "tool_search_tool_bm25_20251119")),
    ("++++ ++++ ++++ -++", tools("web_search_20260209")),
    ("---- ---- ---- ---", tools("advisor_20260301")),
    ("---- ---- ---- ---", tools("wait_20261101")),
    ("---- ---- ---- ---", tools("bash_20250124", "teleport_20990101")),
    ("++++ ++++ ++++ +++", Needs(prompt_tokens=136_000, max_tokens=64_000, media_count=100)),
    ("++++ ++++ ++++ -++", Needs(prompt_tokens=136_001, max_tokens=64_000)),
    ("++++ ++++ ++++ -++", Needs(prompt_tokens=200_001)),
    ("---- ---- ---- ---", Needs(prompt_tokens=1_000_001)),
    ("++++ ++++ ++++ -++", Needs(max_tokens=128_000)),
    ("---- ---- ---- ---", Needs(max_tokens=128_001)),
    ("++++ ++++ ++++ -++", Needs(media_count=101)),
    ("---- ---- ---- ---", Needs(media_count=601)),
    ("++++ ++++ ++++ -++", Needs(betas=frozenset({"context-1m-2025-08-07"}))),
    ("++++ ++++ ++++ +++", Needs(betas=frozenset({"novelty-2099-01-01"}))),
]


@pytest.mark.parametrize(("expected", "needs"), MATRIX)
def test_what_each_model_accepts(expected, needs):
    reasons = [refusal(CATALOGUE.get(f"claude-{name}"), needs) for name in MODELS.split()]
    assert "".join("-" if reason else "+" for reason in reasons) == expected.replace(" ", "")


def test_a_user_can_vouch_for_a_feature(load):
    catalogue = load("models: {claude-opus-5-6: {fast: true}}").catalogue
    assert refusal(CATALOGUE.get("claude-opus-5-6"), Needs(fast=True)) == "no fast mode"
    assert refusal(catalogue.get("claude-opus-5-6"), Needs(fast=True)) is None
