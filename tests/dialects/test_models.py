import json

import pytest

from proxy.http import Headers, Request, TransportError
from tests.dialects.harness import Fixed, edge_over

TIERS = ["haiku", "sonnet", "opus"]
OFFERED = ["auto", *TIERS, "claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"]
ANTHROPIC = {"anthropic-version": "2023-06-01"}
OPUS = {"id": "claude-opus-5-6", "created_at": "2026-12-21T00:00:00Z", "novelty": 1}
OLDER = {"id": "claude-opus-5"}
PAGE = {"data": [OPUS, OLDER], "has_more": True, "last_id": "claude-opus-5", "novelty": 2}


def upstream(page, status=200):
    return Fixed(json.dumps(page).encode(), status=status, content_type="application/json")


async def get(inner, headers, query=""):
    reply = await edge_over(inner).send(Request("GET", f"/v1/models{query}", Headers(headers), b""))
    return reply.status, json.loads(await reply.read())


async def test_an_anthropic_caller_gets_upstreams_page_and_what_it_lacks():
    inner = upstream(PAGE)
    _, page = await get(inner, ANTHROPIC, "?limit=2")
    assert inner.requests[0].target == "/v1/models?limit=2"
    assert [model["id"] for model in page["data"][:-2]] == OFFERED[:-1]
    assert page | {"data": page["data"][-2:]} == PAGE


async def test_later_pages_repeat_nothing():
    _, page = await get(upstream(PAGE), ANTHROPIC, "?after_id=claude-fable-5-2")
    assert page["data"] == [OLDER]


async def test_an_openai_caller_gets_openais_shape():
    _, page = await get(upstream(PAGE), {"authorization": "Bearer key"})
    assert page["object"] == "list"
    assert [model["id"] for model in page["data"]] == [*OFFERED, "claude-opus-5"]
    assert page["data"][-2] == {
        "id": "claude-opus-5-6",
        "object": "model",
        "created": 1_797_811_200,
        "owned_by": "anthropic",
    }


@pytest.mark.parametrize("headers", [ANTHROPIC, {}])
async def test_a_bad_credential_is_still_an_error(headers):
    refusal = {"type": "error", "error": {"type": "authentication_error", "message": "Bad key"}}
    status, body = await get(upstream(refusal, 401), headers)
    assert (status, body["error"]["message"]) == (401, "Bad key")
    assert (body == refusal) == (headers is ANTHROPIC)


async def test_an_upstream_without_a_list_leaves_the_gateways_own():
    status, page = await get(upstream({}, 404), {})
    assert (status, [model["id"] for model in page["data"]]) == (200, OFFERED)


@pytest.mark.parametrize(("headers", "kind"), [(ANTHROPIC, "type"), ({}, "object")])
async def test_whatever_is_listed_can_be_looked_up_in_the_callers_shape(headers, kind):
    unknown = {"type": "error", "error": {"type": "not_found_error", "message": "No such model"}}
    for name in OFFERED:
        status, model = await get(upstream(unknown, 404), headers, f"/{name}")
        assert (status, model["id"], model[kind]) == (200, name, "model")
    status, body = await get(upstream(unknown, 404), headers, "/gpt-0")
    assert (status, body == unknown) == (404, headers is ANTHROPIC)
    _, model = await get(upstream(OPUS), headers, "/claude-opus-5-6")
    assert model == OPUS if headers is ANTHROPIC else model["created"] == 1_797_811_200


@pytest.mark.parametrize("headers", [ANTHROPIC, {}])
@pytest.mark.parametrize("name", ["", "/auto"])
async def test_a_reply_that_is_cut_is_a_bad_gateway(headers, name):
    status, body = await get(Fixed(b"{", TransportError("reset")), headers, name)
    assert (status, body["error"]["type"]) == (502, "api_error")
