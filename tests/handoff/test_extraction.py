from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.recordings.handoff.document import fitted, to_markdown
from proxy.recordings.handoff.extraction import extract
from proxy.recordings.handoff.history import Said, Step, events_in

GOAL = Said("user", "Move the invoices to the new tax tables.")


def handoff(*events):
    return extract(events, "c1", 0)


def shell(command, result="", failed=False):
    return Step("Bash", {"command": command}, result, failed)


def todos(**statuses):
    items = [{"content": task, "status": status} for task, status in statuses.items()]
    return Step("TodoWrite", {"todos": items}, "ok")


def test_the_goal_is_what_the_person_typed_and_standing_orders_outlast_chat():
    chat = [Said("user", f"Now look at table {number}.") for number in range(30)]
    found = handoff(
        Said("user", "<system-reminder>Be brief.</system-reminder>"),
        Said("user", "/clear"),
        GOAL,
        Said("user", "Never edit the archive."),
        *chat,
        Said("user", "ok, thanks"),
    )

    assert (found.goal, found.latest_request) == (GOAL.text, chat[-1].text)
    assert found.instructions[:2] == ["Never edit the archive.", chat[19].text]


def test_every_kind_of_task_list_is_followed():
    plan = [{"step": "a", "status": "completed"}, {"step": "b", "status": "pending"}]
    kinds = (
        [todos(a="completed", dropped="pending"), todos(b="pending")],
        [Step("update_plan", {"plan": plan}, "ok")],
        [Said("assistant", "- [ ] a\n- [ ] b"), Said("assistant", "- [x] a")],
        [
            Step("TaskCreate", {"subject": "a"}, "Task #7 created"),
            Step("TaskCreate", {"subject": "b"}, "Task #8 created"),
            Step("TaskUpdate", {"taskId": "7", "status": "completed"}, "ok"),
            Step("TaskUpdate", {"taskId": "8", "status": "completed"}, "no", is_error=True),
        ],
    )
    for events in kinds:
        found = handoff(GOAL, *events)
        assert (found.done, found.pending) == (["a"], ["b"])


def test_a_failure_stands_until_a_run_at_least_as_wide_passes():
    failing = shell("pytest tests/tax | tail -5", "...\nFAILED tests/tax/test_vat.py::test_zero")
    no_match = shell("grep -r rate .", "Exit code 1", failed=True)

    narrower = handoff(GOAL, failing, no_match, shell("pytest tests/tax -k round"))
    wider = handoff(GOAL, failing, shell("cd app && pytest -q"))

    assert narrower.failed == ["`pytest tests/tax` failed: FAILED tests/tax/test_vat.py::test_zero"]
    assert wider.failed == []


def test_decisions_commits_and_hot_files():
    edit = Step("Edit", {"file_path": "vat.py"}, "ok")
    found = handoff(
        GOAL,
        Step("Read", {"file_path": "README.md"}, "text"),
        Said("assistant", "Right. I chose integer cents, because floats drift when summed."),
        edit,
        edit,
        shell("rm -r old", "The user doesn't want to proceed. the user said:\nkeep it", True),
        shell("git commit -m x", "[main 1a2b3c4] Use cents"),
    )

    assert found.decisions == [
        "I chose integer cents, because floats drift when summed.",
        "The user declined `rm -r old`: keep it",
    ]
    assert found.done == ["Committed 1a2b3c4: Use cents"]
    assert found.files == ["vat.py (edited 2x)", "README.md (read 1x)"]


def test_calls_written_as_markup_count_and_odd_messages_do_no_harm():
    markup = "<function=edit>\n<parameter=path>vat.py</parameter>\n</function>"
    messages = [
        {"role": "user", "content": GOAL.text},
        None,
        {"role": "assistant", "content": [3, {"type": "tool_use", "input": []}, {"type": "text"}]},
        {"role": "assistant", "content": markup},
        {"role": "user", "content": "Saved."},
    ]

    found = handoff(*events_in(messages))

    assert (found.files, found.latest_request) == (["vat.py (edited 1x)"], "")


def test_a_handoff_of_a_resumed_conversation_carries_the_first_one_on():
    goal = Said("user", f"{GOAL.text}\n\n## Done\n- not a task")
    first = handoff(goal, todos(a="completed", b="in_progress"), shell("make", "no rule", True))
    resumed = Said("user", to_markdown(first) + "\nAlso update the changelog.")

    second = handoff(resumed, todos(b="completed", c="pending"))

    assert (second.goal, second.failed) == (goal.text, first.failed)
    assert (second.done, second.pending) == (["a", "b"], ["c"])
    assert second.latest_request == "Also update the changelog."


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.text(st.characters(), min_size=1), st.integers(1, 60), st.integers(1_000, 9_000))
def test_it_fits_its_size_and_is_safe_to_print(text, count, size):
    events = [GOAL]
    for number in range(count):
        long = f"{number}\x1b[2J {text * 40}"
        events += [Said("user", long), shell(long, long, True), todos(**{long: "completed"})]

    markdown = to_markdown(fitted(handoff(*events), size))

    assert len(markdown) <= size and GOAL.text in markdown
    assert b"\x1b" not in markdown.encode()
