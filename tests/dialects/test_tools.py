import json

import pytest

from proxy.simulator import Fault, Reply
from tests.dialects.harness import (
    CHAT,
    RESPONSES,
    SCHEMA,
    Chat,
    answer,
    edge_over,
    events,
    kinds,
    post,
    sent,
    text,
    thinking,
    tool_use,
    user,
)

GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
SEARCH = [
    thinking("I should search."),
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    thinking("Found it."),
    text("It says "),
    text("rain") | {"citations": [{"url": "https://example.com", "title": "CacheForecast"}]},
]


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "About it.", "tools": list(tools)}


def function(name):
    return {"type": "function", "name": name, "parameters": SCHEMA}


async def test_namespaced_custom_and_additional_tools_round_trip(edge, simulator):
    custom = {"type": "custom", "name": "exec", "format": GRAMMAR}
    added = {"type": "additional_tools", "tools": [namespace("code", custom, function("wait"))]}
    body = {"input": [added, user("Go")], "tools": [function("wait")]}
    calls = [tool_use("code__exec", input="a\n'b'"), tool_use("code__wait"), tool_use("wait")]
    simulator.script(Reply(calls))

    said = (await answer(edge, RESPONSES, body))["output"]

    tools = sent(simulator)["tools"]
    assert [tool.get("description") for tool in tools] == [None, "About it.", None]
    assert "start: /.+/" in tools[1]["input_schema"]["properties"]["input"]["description"]
    assert [(item["type"], item.get("namespace"), item["name"]) for item in said] == [
        ("custom_tool_call", "code", "exec"),
        ("function_call", "code", "wait"),
        ("function_call", None, "wait"),
    ]
    assert said[0]["input"] == "a\n'b'"

    outputs = [
        {"type": f"{i['type']}_output", "call_id": i["call_id"], "output": "ok"} for i in said
    ]
    await answer(edge, RESPONSES, body | {"input": body["input"] + said + outputs})
    _, asked, results = sent(simulator)["messages"]
    assert [{k: v for k, v in block.items() if k != "id"} for block in asked["content"]] == calls
    assert kinds(results) == ["tool_result"] * 3


async def test_a_custom_tool_in_chat(edge, simulator):
    body = {"tools": [{"type": "custom", "custom": {"name": "sql"}}], "messages": [user("Go")]}
    simulator.script(Reply([tool_use("sql", input="SELECT 1")]))
    [said] = Chat.said(await answer(edge, CHAT, body))
    [call] = said["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "sql", "input": "SELECT 1"})
    body["messages"] += [said, Chat.result(call["id"], "1")]
    await answer(edge, CHAT, body)
    assert sent(simulator)["messages"][1]["content"][0]["input"] == {"input": "SELECT 1"}


async def test_names_that_claude_would_refuse_come_back_as_they_were(edge, simulator):
    names = ["files.read", "files/read", "x" * 200]
    simulator.responder = lambda request: Reply([tool_use(t["name"]) for t in request.tools])
    reply = await answer(edge, RESPONSES, {"input": "Go", "tools": [*map(function, names)]})
    assert [item["name"] for item in reply["output"]] == names
    assert all(t["name"].isidentifier() and len(t["name"]) <= 64 for t in sent(simulator)["tools"])


async def test_tools_that_would_share_a_name_are_refused(edge):
    tools = [function("a__b"), namespace("a", function("b"))]
    reply = await post(edge, RESPONSES, {"input": "Go", "tools": tools})
    assert reply.status == 400
    assert b"`tools[1].tools[0].name` clashes" in await reply.read()


async def test_a_search_is_shown_cited_and_remembered(edge, simulator):
    tool = {"type": "web_search", "filters": {"allowed_domains": ["example.com"]}}
    simulator.script(Reply(SEARCH))
    said = (await answer(edge, RESPONSES, {"input": "Rain?", "tools": [tool]}))["output"]

    assert sent(simulator)["tools"] == [
        {"type": "web_search_20250305", "name": "web_search", "allowed_domains": ["example.com"]}
    ]
    assert [item["action"]["query"] for item in said if item["type"] == "web_search_call"] == ["q"]
    [part] = said[-1]["content"]
    [citation] = part["annotations"]
    assert part["text"][citation["start_index"] : citation["end_index"]] == "rain"

    await answer(edge, RESPONSES, {"input": [user("Rain?"), *said, user("Ta")], "tools": [tool]})
    assert kinds(sent(simulator)["messages"][1]) == kinds({"content": SEARCH[:-1]})


async def test_a_search_in_chat(edge, simulator):
    options = {"user_location": {"type": "approximate", "approximate": {"city": "Oslo"}}}
    simulator.script(Reply(SEARCH))
    body = {"messages": [user("Rain?")], "web_search_options": options}
    [said] = Chat.said(await answer(edge, CHAT, body))
    assert sent(simulator)["tools"][0]["user_location"] == {"type": "approximate", "city": "Oslo"}
    assert said["annotations"][0]["url_citation"]["start_index"] == len("It says ")


async def test_search_is_not_offered_to_a_client_that_forbids_the_live_web(edge, simulator):
    tools = [{"type": "web_search", "external_web_access": False}]
    reply = await post(edge, RESPONSES, {"input": "Rain?", "tools": tools})
    assert reply.headers["x-tokenthrift-adapted"] == "web_search"
    assert "tools" not in sent(simulator)


async def test_hosted_tools_are_left_out_and_named(edge, simulator):
    hosted = [{"type": kind} for kind in ("file_search", "mcp", "code_interpreter", "of_next_year")]
    choice = {"type": "allowed_tools", "tools": [hosted[0], function("ls")]}
    history = [user("Draw"), {"type": "image_generation_call", "id": "ig_1"}, user("Go")]
    body = {"input": history, "tools": [*hosted, function("ls")], "tool_choice": choice}
    reply = await post(edge, RESPONSES, body)
    assert reply.headers["x-tokenthrift-adapted"] == (
        "tool_choice, image_generation_call, file_search, mcp, code_interpreter, of_next_year"
    )
    assert (reply.status, [tool["name"] for tool in sent(simulator)["tools"]]) == (200, ["ls"])


async def test_the_clients_own_search_tool_keeps_its_name(edge, simulator):
    tools = [function("web_search"), {"type": "web_search"}]
    for ordered in (tools, tools[::-1]):
        reply = await post(edge, RESPONSES, {"input": "Go", "tools": ordered})
        assert reply.headers["x-tokenthrift-adapted"] == "web_search"
        assert sent(simulator)["tools"] == [{"name": "web_search", "input_schema": SCHEMA}]


async def test_a_loop_in_the_older_functions_form(edge, simulator):
    history = [user("Weather?")]
    body = {"messages": history, "functions": [{"name": "sky.now", "parameters": SCHEMA}]}
    await answer(
        edge, CHAT, body | {"model": "claude-haiku-5-5", "function_call": {"name": "sky.now"}}
    )
    name = sent(simulator)["tools"][0]["name"]
    assert sent(simulator)["tool_choice"] == {
        "type": "tool",
        "name": name,
        "disable_parallel_tool_use": True,
    }

    for city in ("Oslo", "Lima"):
        simulator.script(Reply([thinking("Look."), tool_use(name, city=city)]))
        (choice,) = (await answer(edge, CHAT, body))["choices"]
        call = choice["message"]["function_call"]
        assert (choice["finish_reason"], call["name"]) == ("function_call", "sky.now")
        assert city in call["arguments"] and "tool_calls" not in choice["message"]
        history += [choice["message"], {"role": "function", "name": "sky.now", "content": "Rain"}]

    simulator.script(Reply([tool_use(name, city="Rome")]))
    reply = await post(edge, CHAT, body | {"stream": True})
    deltas = [chunk["choices"][0]["delta"] for chunk in events(await reply.read())]
    pieces = [delta["function_call"]["arguments"] for delta in deltas if "function_call" in delta]
    assert json.loads("".join(pieces)) == {"city": "Rome"}
    assert reply.headers["x-tokenthrift-adapted"] == "functions, tool_name"
    assert [kinds(m) for m in sent(simulator)["messages"][1:]] == [
        ["thinking", "tool_use"],
        ["tool_result"],
    ] * 2


@pytest.mark.parametrize("forced", [False, True])
async def test_a_search_that_upstream_lacks_is_dropped_unless_it_is_forced(simulator, forced):
    problem = "tools.1: Input tag 'web_search_20250305' does not match any of the expected tags"
    simulator.fail_next(Fault(status=400, message=problem))
    body = {"input": "Go", "tools": [function("wait"), {"type": "web_search"}]}
    body["tool_choice"] = {"type": "web_search"} if forced else "auto"
    reply = await post(edge_over(simulator), RESPONSES, body)
    if forced:
        assert reply.status == 400 and problem.encode() in await reply.read()
    else:
        assert (reply.status, reply.headers["x-tokenthrift-adapted"]) == (200, "web_search")
        assert [tool["name"] for tool in sent(simulator)["tools"]] == ["wait"]
