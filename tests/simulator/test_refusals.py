import json

import pytest

from proxy.http import Headers, Request
from proxy.simulator import Reply, Simulator
from tests.support.simulated_api import (
    ADAPTIVE,
    HAIKU,
    HOUR,
    OPUS,
    SHORT,
    SONNET,
    Api,
    assistant,
    text,
    tool,
    tool_result,
    tool_use,
    user,
    words,
)

HELLO = user(text(3))
NOTE = {"role": "system", "content": "Note."}
EFFORT_ONLY = {"role": "system", "content": [], "output_config": {"effort": "low"}}
CALL = assistant(tool_use("t"))
OLD_HAIKU, OLD_SONNET = "claude-haiku-4-5", "claude-sonnet-4-6"
BUDGET = {"type": "enabled", "budget_tokens": 2000}
CLEAR = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
MANAGED = {"context_management": CLEAR, "beta": "context-management-2025-06-27"}


@pytest.mark.parametrize(
    ("fields", "accepts", "refuses"),
    [
        ({"thinking": ADAPTIVE}, HAIKU, OLD_HAIKU),
        ({"thinking": BUDGET}, OLD_SONNET, OPUS),
        ({"thinking": {"type": "disabled"}}, HAIKU, SONNET),
        (
            {"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}},
            "claude-sonnet-5",
            HAIKU,
        ),
        ({"thinking": {"type": "between_tools"}}, "claude-sonnet-5-5", SONNET),
        ({"output_config": {"effort": "xhigh"}}, HAIKU, OLD_SONNET),
        ({"output_config": {"effort": "low"}}, OLD_SONNET, OLD_HAIKU),
        ({"tool_choice": {"type": "any"}}, HAIKU, OPUS),
        ({"temperature": 0}, OLD_SONNET, HAIKU),
        ({"speed": "fast"}, "claude-opus-5-5", SONNET),
        ({"inference_geo": "us"}, HAIKU, OLD_HAIKU),
        ({"max_tokens": 128_000}, HAIKU, OLD_HAIKU),
        ({"beta": "context-1m-2025-08-07"}, HAIKU, OLD_HAIKU),
        ({"tools": [{"type": "computer_20251124", "name": "computer"}]}, "claude-opus-5", OPUS),
        (MANAGED, HAIKU, OLD_SONNET),
        ({"after": [assistant(text(3))]}, OLD_HAIKU, HAIKU),
        ({"after": [NOTE]}, "claude-opus-4-8", "claude-sonnet-5"),
        ({"after": [EFFORT_ONLY], "beta": "per-turn-control-2026-07-01"}, OPUS, "claude-opus-4-8"),
        ({"after": [user(text(200_001))]}, HAIKU, OLD_HAIKU),
    ],
)
async def test_what_one_model_accepts_and_another_refuses(fields, accepts, refuses):
    api, fields = Api(), dict(fields)
    messages = [HELLO, *fields.pop("after", [])]
    await api.ask(*messages, model=accepts, **fields)
    assert "invalid_request_error" in await api.refusal(*messages, model=refuses, **fields)
    assert (api.sim.calls[1].status, api.sim.calls[1].usd) == (400, 0)


@pytest.mark.parametrize(
    ("messages", "fields", "fragment"),
    [
        ([user(*[text(3, SHORT)] * 5)], {}, "maximum of 4 blocks"),
        ([user(*[text(3, SHORT)] * 4)], {"cache_control": SHORT}, "maximum of 4 blocks"),
        ([HELLO, CALL, user(tool_result("t", [text(3, SHORT)] * 5))], {}, "maximum of 4 blocks"),
        ([user(text(3, HOUR))], {"system": [text(3, SHORT)]}, "must not come after"),
        ([user(text(3, HOUR))], {"cache_control": SHORT}, "different ttl"),
        ([user(text(0, SHORT))], {}, "empty text"),
        ([user(text(3, {**SHORT, "ttl": "2h"}))], {}, "'5m' or '1h'"),
        ([HELLO], {"tools": [tool("a", defer_loading=True, cache_control=SHORT)]}, "defer_loading"),
        ([HELLO], {"tools": [tool("a", defer_loading=True)]}, "At least one tool"),
        ([HELLO], {"max_tokens": 0, "stream": True}, "stream"),
        ([HELLO], {"max_tokens": 0, "model": OLD_SONNET, "thinking": BUDGET}, "enabled"),
        ([HELLO], {"max_tokens": 0, "output_config": {"format": {"type": "x"}}}, "format"),
        ([HELLO], {"max_tokens": 0, "model": HAIKU, "tool_choice": {"type": "any"}}, "forced"),
        ([HELLO], {"max_tokens": 2000, "model": OLD_SONNET, "thinking": BUDGET}, "greater than"),
        ([HELLO], {"max_tokens": None}, "Field required"),
        (
            [HELLO],
            {"temperature": 1, "headers": {"anthropic-version": "2026-10-21"}},
            "temperature",
        ),
        ([HELLO], {"invented": 1}, "invented: Extra inputs"),
        ([HELLO], {"beta": "invented"}, "Unexpected value(s)"),
        ([HELLO], {"context_management": CLEAR}, "Extra inputs"),
        ([HELLO], {"thinking": "yes"}, "thinking: Input should be"),
        ([HELLO, EFFORT_ONLY], {}, "Extra inputs"),
        ([], {}, "messages"),
        ([user(7)], {}, "messages.0.content.0"),
        ([NOTE, HELLO], {}, "must follow a user turn"),
        ([HELLO, NOTE, HELLO], {}, "precede an assistant turn"),
        ([HELLO, CALL, HELLO], {}, "without `tool_result`"),
        ([HELLO, CALL, user(text(3), tool_result("t"))], {}, "without `tool_result`"),
        ([HELLO, CALL, user(tool_result("t"), tool_result("t"))], {}, "unexpected `tool_use_id`"),
        ([user(tool_result("t"))], {}, "unexpected `tool_use_id`"),
        ([HELLO], {"model": "claude-sonnet-4-5", "status": 404}, "not_found_error"),
        ([HELLO], {"path": "/v1/nothing", "status": 404}, "not_found_error"),
        ([HELLO], {"key": "", "status": 401}, "authentication_error"),
    ],
)
async def test_refusals_name_their_cause(messages, fields, fragment):
    assert fragment in await Api().refusal(*messages, **fields)


@pytest.mark.parametrize("body", [b"", b"[]", b'{"messages": NaN}', b"\xff", b"[" * 100_000])
async def test_a_body_that_is_no_request(body):
    request = Request("POST", "/v1/messages", Headers({"x-api-key": "k"}), body)
    response = await Simulator().send(request)
    assert json.loads(await response.read())["error"]["type"] == "invalid_request_error"


async def test_more_fields_and_betas_can_be_allowed():
    api = Api({"extra_fields": ["invented"], "extra_betas": ["invented-2027"]})
    api.sim.responder = lambda request: Reply(request.params["invented"])
    assert (await api.ask(HELLO, invented=" a a", beta="invented-2027"))["content"] == [text(3)]


async def test_lone_surrogates_and_long_integers_survive():
    api, call = Api(), tool_use("t", text="\ud800", number=10**30)
    api.sim.script(Reply([call], thinking="Hmm."))
    opening = {"role": "user", "content": words(900) + "\udc00"}
    said = (await api.ask(opening, cache_control=SHORT))["content"]
    assert said[1] == call
    assert (
        await api.read(opening, assistant(*said), user(tool_result("t")), cache_control=SHORT) > 900
    )


@pytest.mark.parametrize("model", [OPUS, SONNET, HAIKU])
async def test_the_shape_that_claude_code_sends(model):
    beta = (
        "claude-code-20250219,interleaved-thinking-2025-05-14,context-management-2025-06-27,"
        "thinking-token-count-2026-05-13,advanced-tool-use-2025-11-20,effort-2025-11-24,"
        "per-turn-control-2026-07-01,mid-conversation-tool-changes-2026-07-01,"
        "fallback-credit-2026-06-01,dangerous-tool-use-2026-09-03,afk-mode-2026-01-31,"
        "thinking-display-updates-2026-08-18"
    )
    notice = {**EFFORT_ONLY, "content": [text(900, SHORT)]}
    split = await Api().split(
        *(HELLO, EFFORT_ONLY, NOTE, CALL, user(tool_result("t")), NOTE, notice),
        model=model,
        path="/v1/messages?beta=true",
        beta=beta,
        max_tokens=128_000,
        thinking={**ADAPTIVE, "display": "updates"},
        output_config={"effort": "medium"},
        context_management=CLEAR,
        tools=[tool("look", eager_input_streaming=True), tool("later", defer_loading=True)],
        metadata={"user_id": "{}"},
        safeguards=[],
    )
    assert split[2] > 1800
