from proxy.simulator import Reply
from tests.support.simulated_api import (
    SHORT,
    SONNET,
    Api,
    assistant,
    text,
    user,
    words,
)

BETA = "message-threads-2026-08-12"
CREATE = {"beta": BETA, "thread": {"type": "create"}}
HELLO = user(text(3))


def after(reply):
    return {"beta": BETA, "thread": {"type": "continue", "previous_message_id": reply["id"]}}


async def test_a_thread_bills_the_whole_history_and_can_be_replayed_in_full():
    api, fields = Api(), {"cache_control": SHORT}
    api.sim.script(*[Reply(words(30), thinking_tokens=100)] * 2)
    first = await api.ask(HELLO, system=words(900), **CREATE, **fields)
    second = await api.ask(HELLO, **after(first), **fields)
    assert second["usage"]["cache_read_input_tokens"] == 903
    history = [HELLO, assistant(*first["content"]), HELLO, assistant(*second["content"]), HELLO]
    assert await api.split(*history, system=words(900), **CREATE, **fields) == (1036, 0, 133, 0)


async def test_a_reply_is_continued_once_by_its_owner_within_five_minutes():
    api = Api()
    first = await api.ask(HELLO, **CREATE)
    assert "thread_not_found" in await api.refusal(HELLO, **after(first), key="other", status=404)
    api.now = 299
    second = await api.ask(HELLO, **after(first))
    assert "thread_not_found" in await api.refusal(HELLO, **after(first), status=404)
    api.now = 600
    assert "thread_not_found" in await api.refusal(HELLO, **after(second), status=404)


async def test_what_a_continuation_may_not_do():
    api = Api()
    first = await api.ask(user(text(3, SHORT)), system=[text(3, SHORT)] * 3, **CREATE)
    assert "thread_fingerprint_mismatch" in await api.refusal(HELLO, **after(first), model=SONNET)
    assert "`system`" in await api.refusal(HELLO, **after(first), system="Again.")
    two_more = user(text(3, SHORT), text(3, SHORT))
    assert "thread_unsupported_request" in await api.refusal(two_more, **after(first))
    await api.ask(user(text(3, SHORT)), **after(first))
