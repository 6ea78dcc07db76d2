import pytest

from tests.support.gateway import HAIKU, OPUS, running

QUESTION = {"model": OPUS, "input": "Commit and push."}


@pytest.mark.parametrize(
    ("headers", "role", "model"),
    [
        ({}, "main", HAIKU),
        ({"x-openai-subagent": "collab_spawn"}, "subagent", HAIKU),
        ({"x-codex-parent-thread-id": "parent"}, "subagent", HAIKU),
        ({"x-openai-subagent": "guardian"}, "safety_check", OPUS),
    ],
)
async def test_headers_tell_codex_calls_apart(tmp_path, headers, role, model):
    async with running(tmp_path) as rig:
        ids = {"session-id": "parent", "thread-id": "child" if headers else "parent"}
        await rig.post(QUESTION, ids | headers, path="/v1/responses")

        assert [(record.role, record.model) for record in rig.records] == [(role, model)]
