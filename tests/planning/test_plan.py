"""What `plan` decides, by table."""

import json

import msgspec
import pytest

from proxy.levers import REGISTERED
from proxy.planning.context import Ceiling
from proxy.planning.planner import plan
from tests.support.agent import BYPASS, CLAUDE_CODE, CODE, DESIGN, LOOKUP, markers_in, pin
from tests.support.simulated_api import (
    HAIKU,
    HOUR,
    OPUS,
    SHORT,
    SONNET,
    tool_result,
    tool_use,
    words,
)

LEVER_NAMES = frozenset(lever.name for lever in REGISTERED)


def weighed(planned):
    """The routing decision's options, by model."""
    return {option.name: option for option in planned.route.reasons[0].options}


@pytest.mark.parametrize(
    ("preset", "requested", "said", "headers", "model", "rule"),
    [
        ("balanced", OPUS, LOOKUP, {}, HAIKU, "class:lookup"),
        ("balanced", OPUS, CODE, {}, SONNET, "class:code"),
        ("balanced", OPUS, DESIGN, {}, OPUS, "class:architecture"),
        ("balanced", SONNET, DESIGN, {}, SONNET, "class:architecture"),
        ("balanced", OPUS, DESIGN, pin("haiku"), HAIKU, "pin"),
        ("balanced", OPUS, LOOKUP, pin("requested"), OPUS, "pin"),
        ("balanced", OPUS, LOOKUP, BYPASS, OPUS, "bypass"),
        ("balanced", "a-model-of-our-own", LOOKUP, {}, "a-model-of-our-own", "unknown-model"),
        ("lossless", OPUS, LOOKUP, {}, OPUS, "routing-off"),
        ("observe", OPUS, LOOKUP, pin("haiku"), OPUS, "observe"),
    ],
)
def test_the_model(session, preset, requested, said, headers, model, rule):
    planned = session(preset, model=requested).plan(said, headers)
    assert (json.loads(planned.body())["model"], planned.route.rule) == (model, rule)


@pytest.mark.parametrize(
    ("settings", "marker", "expected"),
    [
        ({"ttl": "client"}, None, {"tools[2]": "5m", "system[0]": "5m", "messages[0][0]": "5m"}),
        ({"ttl": "client"}, SHORT, {"system[0]": "5m", "messages[0][0]": "5m"}),
        ({"ttl": "1h"}, SHORT, {"system[0]": "1h", "messages[0][0]": "1h"}),
        ({"ttl": "auto"}, HOUR, {"system[0]": "1h", "messages[0][0]": "1h"}),
        ({"markers": False}, None, {}),
    ],
)
def test_the_markers(session, settings, marker, expected):
    tools = [{"name": name, "description": words(900)} for name in "abc"]
    planned = session("lossless", {"cache": settings}, marker=marker, tools=tools).plan(CODE)
    assert markers_in(json.loads(planned.body())) == expected


@pytest.mark.parametrize(
    ("preset", "settings", "headers", "changes"),
    [
        ("balanced", {}, BYPASS, {}),
        ("balanced", {"holdout": 1}, {}, {}),
        ("observe", {}, {}, {}),
        ("balanced", {}, {}, {"withdrawn": LEVER_NAMES}),
    ],
    ids=["bypass", "holdout", "observe", "withdrawn"],
)
def test_a_restricted_request_goes_as_it_came(session, preset, settings, headers, changes):
    planned = session(preset, settings).plan(LOOKUP, headers, **changes)
    assert planned.new_changes == {}
    assert planned.body() == planned.context.prompt.body


@pytest.mark.parametrize("lever", ["cache_markers", "cache_lifetime", "routing"])
def test_a_cooldown_stops_its_own_lever_until_it_ends(session, lever):
    for seconds_ago, is_used in ((60, False), (3600, True)):
        each = session("balanced", {"cache": {"ttl": "1h"}})
        each.tenant.breaker.note_refusal(lever, OPUS, each.now - seconds_ago)
        changes = each.plan(LOOKUP).new_changes
        assert (lever in changes) is is_used
        assert lever == "routing" or "routing" in changes


def test_a_budget_caps_the_tier_even_under_a_pin(session):
    planned = session().plan(DESIGN, pin("opus"), ceiling=Ceiling(1, "monthly"))
    assert (planned.variant.model, planned.route.rule) == (SONNET, "budget")


@pytest.mark.parametrize(("pause", "model"), [(10, OPUS), (7200, SONNET)])
def test_a_long_conversation_stays_where_it_is_cached(session, pause, model):
    each = session(size=300_000, marker=SHORT)
    each.turn(DESIGN, CLAUDE_CODE)
    each.now += pause
    assert each.plan(CODE, CLAUDE_CODE).variant.model == model


def test_leaving_a_model_is_charged_with_what_it_must_later_catch_up(session):
    each = session("balanced", {"cache": {"ttl": "client"}}, size=60_000, marker=SHORT)
    options = weighed(each.plan(CODE, CLAUDE_CODE))
    on_sonnet, on_opus = (options[model].terms for model in (SONNET, OPUS))
    # Opus has nothing cached, and a later turn is likely to need it, but not certain to.
    opus_write = on_opus["this request"]
    assert 0.3 * opus_write < on_sonnet["catching up other models later"] < 1.5 * opus_write
    assert options[SONNET].usd == pytest.approx(sum(on_sonnet.values()))
    assert options[HAIKU].note == "below the floor"


def test_a_tool_loop_finishes_on_the_model_that_began_it(session):
    each = session(marker=SHORT)
    each.turn(DESIGN, reply=tool_use("call"))
    planned = each.plan(tool_result("call"))
    assert (planned.variant.model, planned.usage.cache_read > 29_000) == (OPUS, True)


@pytest.mark.parametrize(("preset", "trims"), [("aggressive", ["reference"]), ("balanced", [])])
def test_a_repeated_result_is_trimmed_by_a_change_that_persists(session, preset, trims):
    each = session(preset, marker=SHORT)
    each.turn(CODE, reply=tool_use("first"))
    each.turn(tool_result("first", words(3000)), reply=tool_use("second"))
    planned = each.plan(tool_result("second", words(3000)))
    made = [event.strategy for c in planned.changes if c.persists for event in c.trims]
    assert (made, planned.new_trim is not None) == (trims, bool(trims))
    assert (b"is identical to" in planned.body()) is bool(trims)


@pytest.mark.parametrize("preset", ["lossless", "balanced", "aggressive"])
def test_planning_changes_no_state(session, preset):
    each = session(preset)
    each.turn(DESIGN)
    context = each.context(LOOKUP)
    before = msgspec.json.encode([each.tenant, each.conversation])
    assert plan(context, REGISTERED).body() == plan(context, REGISTERED).body()
    assert msgspec.json.encode([each.tenant, each.conversation]) == before
