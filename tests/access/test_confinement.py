import json

from aiohttp import web
from yarl import URL

from tests.support.agent import LOOKUP, Agent
from tests.support.gateway import OPUS
from tests.support.team import HELLO

THREADS = {"anthropic-beta": "message-threads-2026-08-12"}
DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}


def saying(*blocks, **fields):
    return HELLO | {"messages": [{"role": "user", "content": list(blocks)}]} | fields


async def with_agreeable_upstream(start_team):
    seen = []

    async def agree(request):
        seen.append(request.raw_path)
        return web.json_response({})

    app = web.Application()
    app.router.add_route("*", "/{any:.*}", agree)
    return await start_team(upstream_app=app), seen


async def test_account_wide_endpoints_are_closed_unless_allowed(start_team):
    team, seen = await with_agreeable_upstream(start_team)
    rig, plain, filer = team.rig, await team.key("a"), await team.key("b", "--allow", "files")

    async def status(method, path, key):
        url = URL(rig.url + path, encoded=True)
        async with rig.session.request(method, url, headers=key) as response:
            return response.status

    closed_to_both = [
        "/v1/messages/batches",
        "/v1/messages/%62atches",
        "/v1/messages%2Fbatches",
        "/v1/organizations/api_keys",
        "/v1/models/../messages/batches",
        "/v1/models/%2e%2e/skills",
        "/v1/files/..%2Fskills",
        "/v1/files/..;/skills",
        "/v1/files/%252e%252e/skills",
        "/v1/%66iles",
        "/%761/skills",
        "/v1//skills",
        "/v1/messages/",
        "/v1/%6dessages",
        "/v1/Messages",
        "/v1/complete",
    ]
    for method in ("GET", "POST", "DELETE"):
        for path in closed_to_both:
            assert {await status(method, path, key) for key in (plain, filer)} <= {403, 404}, path
        assert await status(method, "/v1/files/file_1", plain) == 403
    assert not seen

    assert await status("GET", "/v1/files/file_1/content", filer) == 200
    assert await status("GET", f"/v1/models/{OPUS}", plain) == 200
    assert (
        await status("GET", "/v1/messages/batches", await team.key("c", "--allow=batches")) == 200
    )


async def test_a_message_cannot_name_the_accounts_files_or_containers(start_team):
    team, seen = await with_agreeable_upstream(start_team)
    rig, plain = team.rig, await team.key("a")
    allowed = await team.key("b", "--allow", "files,containers")
    text = json.dumps(saying(DOCUMENT))
    bodies = [
        saying(DOCUMENT),
        saying({"type": "tool_result", "tool_use_id": "t", "content": [DOCUMENT]}),
        saying({"type": "container_upload", "file_id": "file_1"}),
        HELLO | {"container": "container_1"},
        text.replace("file_id", "file\\u005Fid").encode(),
        text.replace('"file_1"', '"file_1", "file_id": null').encode(),
        (text[:-1] + ', "messages": []}').encode(),
        text.encode("utf-16"),
    ]
    for body in bodies:
        for path in ("/v1/messages", "/v1/messages/count_tokens"):
            assert (await rig.post(body, plain, path)).status == 403, body
    for filler in ("]", "[" * 5000 + "]" * 5000, "[" + "0," * 1_100_000 + "0]"):
        assert (await rig.post(f'{text[:-1]}, "x": {filler}}}'.encode(), plain)).status == 400
    part = {"type": "file", "file": {"file_id": "file_1"}}
    chat = {"model": OPUS, "messages": [{"role": "user", "content": [part]}]}
    assert (await rig.post(chat, plain, "/v1/chat/completions")).status in (400, 403)
    assert not seen
    for body in bodies:
        assert (await rig.post(body, allowed)).status == 200


async def test_a_tools_own_file_id_is_not_the_accounts(start_team):
    team = await start_team()
    schema = {"type": "object", "properties": {"file_id": {"type": "string"}}}
    tools = [{"name": "drive", "input_schema": schema}]
    agent = Agent(team.rig, headers=await team.key("a"), tools=tools)
    await agent.say('What is "file_id"?', calls="drive", arguments={"file_id": "1"})
    assert (await agent.give('{"file_id": "1"}')).status == 200


async def test_a_thread_belongs_to_the_key_that_began_it(start_team, database):
    team = await start_team(database=database)
    rig, other_node = team.rig, await team.another_node()
    owner, stranger = await team.key("a") | THREADS, await team.key("b") | THREADS
    first = await rig.post(HELLO | {"thread": {"type": "create"}}, owner)
    body = HELLO | {"thread": {"type": "continue", "previous_message_id": first.json["id"]}}
    unreadable = (json.dumps(body)[:-1] + ', "max_tokens": 999}').encode()

    for attempt in (body, unreadable):
        for path in ("/v1/messages", "/v1/messages/count_tokens"):
            answer = await rig.post(attempt, stranger, path)
            assert answer.status == 404
            assert answer.json["error"]["details"] == {"error_code": "thread_not_found"}
    assert len(rig.simulator.calls) == 1
    assert (await other_node.post(body, owner)).status == 200


async def test_advice_and_conversations_are_not_shared_through_a_session_name(start_team):
    team = await start_team()
    rig, session = team.rig, {"x-tokenthrift-session": "nightly"}
    owner, stranger = await team.key("a"), await team.key("b")
    agent = Agent(rig, headers=owner | session)
    await agent.say(LOOKUP)
    conversation = agent.record.conversation
    for name in ("nightly", conversation):
        assert (await rig.get(f"/tokenthrift/advice/{name}", owner)).status == 200
        assert (await rig.get(f"/tokenthrift/advice/{name}", stranger)).status == 404
    await agent.say(LOOKUP, headers=stranger)
    assert agent.record.conversation != conversation
