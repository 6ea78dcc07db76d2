import json

from tests.support.recordings import Transcript, conversation, result, run, trace, write_lines


def read(log, call_id, path):
    log.assistant({"type": "tool_use", "id": call_id, "name": "Read", "input": {"file_path": path}})
    log.user([result(call_id)])


def context_of(*paths):
    done = run(*paths, "--rules", "lossless", "--json", "--context")
    return json.loads(done.stdout)["context"]


def test_a_transcript_is_linked_across_its_compaction_and_named_by_its_folder(tmp_path):
    log = Transcript()
    log.user("Look at the basket.")
    read(log, "one", "basket.py")
    log.exchange("Thanks.")
    log.add("system", parentUuid=None, subtype="compact_boundary")
    log.user("This session is being continued from an earlier one.", isCompactSummary=True)
    read(log, "two", "basket.py")
    log.exchange("Go on.")
    log.save(tmp_path / "-home-me-shop" / "s1.jsonl")
    helper = Transcript(start=log.at, agentId="a", isSidechain=True)
    helper.user("Search.")
    read(helper, "three", "basket.py")
    helper.exchange("More.")
    helper.save(tmp_path / "-home-me-shop" / "s1" / "subagents" / "agent-a.jsonl")

    context = context_of(tmp_path)
    tax = context["compaction_tax"]
    assert (tax["linked"], tax["before"]["reread_share"], tax["after"]["reread_share"]) == (1, 0, 1)
    (project,) = context["projects"]
    assert project["project"] == "-home-me-shop"
    assert project["file_debt_usd"] > 0
    assert [(file["path"], file["reads"]) for file in project["files"]] == [("basket.py", 3)]
    assert "basket.py" in run(tmp_path, "--rules", "lossless", "--context").stdout


def test_a_conversations_source_is_its_project_and_timing_traces_show_nothing(tmp_path):
    write_lines(tmp_path / "talks.jsonl", [conversation("shop/one")])
    write_lines(tmp_path / "times.jsonl", [trace("blog/one", (0, 9000), (5, 9500))])
    context = context_of(tmp_path)
    assert [(each["project"], each["requests"]) for each in context["projects"]] == [("shop", 3)]
    assert context["requests"] == 3
