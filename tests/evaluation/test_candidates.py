import json

import pytest

from proxy.evaluation.answers import Answer
from proxy.evaluation.candidates import Candidate, Unfit, candidates_for, request_for
from proxy.evaluation.costs import CacheShares, usd_in_service
from proxy.evaluation.repeatable import why_not_repeatable
from proxy.ledger.record import Usage
from proxy.prompt.reader import PromptReader
from proxy.prompt.variant import Variant
from routing_rules.loader import load_rules
from tests.support.simulated_api import (
    HAIKU,
    OPUS,
    SONNET,
    Api,
    assistant,
    text,
    tool_result,
    tool_use,
    user,
)

RULES = load_rules("balanced")
MODELS = RULES.catalogue
OPENING = [user(text(30))]
LATER = [*OPENING, assistant(text(30)), user(text(30))]
IN_LOOP = [*OPENING, assistant(tool_use("a")), user(tool_result("a"))]


def prompt_of(messages=OPENING, **fields):
    body = {"model": OPUS, "max_tokens": 4000, "messages": messages, **fields}
    return PromptReader(b"").read(json.dumps(body).encode(), "")


def sent_to(name, prompt):
    candidate, requested = Candidate.named(name), MODELS.get(prompt.model)
    model = candidate.model(requested, RULES.rules, MODELS)
    request = Variant.of(prompt, prompt.model)
    return request_for(candidate, model, request, requested, frozenset(), prompt.tokens)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (OPUS, ["haiku", "sonnet", "requested:low"]),
        ("claude-sonnet-4-6", ["haiku"]),
        ("claude-haiku-4-5", []),
    ],
)
def test_candidates_lie_below_the_requested_model(model, names):
    assert [each.name for each in candidates_for(MODELS.get(model))] == names


def test_another_tier_changes_only_the_model():
    prompt = prompt_of(metadata={"n": 10**30})
    assert sent_to("Haiku", prompt).body() == prompt.body.replace(OPUS.encode(), HAIKU.encode())


@pytest.mark.parametrize(
    ("messages", "by_message"), [(OPENING, False), (LATER, True), (IN_LOOP, False)]
)
async def test_upstream_accepts_a_lower_effort(messages, by_message):
    request, api = sent_to("sonnet:low", prompt_of(messages)), Api()
    body = json.loads(request.body())
    holder = body["messages"][-1] if by_message else body
    assert (body["model"], holder["output_config"]) == (SONNET, {"effort": "low"})
    response = await api.send(*body.pop("messages"), beta=",".join(request.betas), **body)
    assert response.status == 200


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("haiku", {"model": "claude-opus-4-6", "temperature": 0}, "no sampling"),
        ("haiku", {"model": "claude-opus-4-6", "max_tokens": 50}, "think unasked"),
        ("opus", {"model": SONNET}, "not below"),
        ("opus", {}, "is the requested model"),
        ("requested:low", {"output_config": {"effort": "low"}}, "no higher"),
        ("requested:low", {"model": "claude-opus-4-6"}, "cannot lower"),
    ],
)
def test_a_candidate_gets_only_what_it_would_in_service(name, fields, reason):
    with pytest.raises(Unfit, match=reason):
        sent_to(name, prompt_of(**fields))


@pytest.mark.parametrize(
    ("fields", "is_repeatable"),
    [
        ({"tools": [{"name": "send_mail"}, {"type": "bash_20250124", "name": "bash"}]}, True),
        ({"tools": [{"type": "web_search_20260318", "name": "s"}], "mcp_servers": []}, True),
        ({"tools": [{"type": "web_fetch_20260318", "name": "f"}]}, False),
        ({"tools": [{"type": "code_execution_20260521", "name": "c"}]}, False),
        ({"tools": [{"type": "bash_remote_20270101", "name": "b"}]}, False),
        ({"tools": [{"type": "pay_20270101", "name": "p", "defer_loading": True}]}, False),
        ({"tools": {"type": "unreadable"}}, False),
        ({"mcp_servers": [{"name": "m"}]}, False),
        ({"container": {}}, False),
        ({"thread": {"type": "create"}}, False),
    ],
)
def test_what_could_act_on_the_world_is_never_repeated(fields, is_repeatable):
    assert (why_not_repeatable(prompt_of(**fields)) is None) == is_repeatable


@pytest.mark.parametrize(
    ("model", "tokens", "per_million"),
    [
        (SONNET, 2000, 1500 * 0.1 + 500 * 2.5 + 100 * 10),
        (SONNET, 600, 600 * 2.5 + 100 * 10),
        ("claude-haiku-4-5", 2000, 2000 * 1 + 100 * 5),
    ],
)
def test_a_cold_call_is_priced_as_warm_as_the_served_one_if_its_model_can_cache_it(
    model, tokens, per_million
):
    shares = CacheShares.reported(Usage(cache_read=3000, cache_write_5m=1000))
    cold = Answer("complete", "", (), {"cache_creation_input_tokens": tokens, "output_tokens": 100})
    usd = usd_in_service(cold, MODELS.get(model), shares, MODELS)
    assert usd == pytest.approx(per_million / 1e6)


@pytest.mark.parametrize(
    ("messages", "shares_head", "shares"),
    [(OPENING, True, (0.5, 0, 0)), (OPENING, False, (0, 0, 0)), (LATER, False, (0.5, 0.5, 0))],
)
def test_the_cache_of_a_request_that_was_never_served(messages, shares_head, shares):
    prompt = prompt_of(messages, system=[text(30)])
    assert CacheShares.estimated(prompt, shares_head) == pytest.approx(shares, abs=0.02)
