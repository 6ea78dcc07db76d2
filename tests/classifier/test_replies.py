import itertools

import pytest

from routing_rules.classifier import classify, proposed_work

DESIGN = "Design the architecture for a multi-region payment platform"
APPROVALS = [
    *(
        "yes, go on",
        "Yes please!",
        "y",
        "OK 👍",
        "👍",
        "sounds good, do it",
        "go ahead and do that",
    ),
    *("2", "option B", "the second one", "do 1 and 3", "Looks good to me, please proceed."),
    *("sí, adelante", "pode continuar", "oui, vas-y", "ja, mach weiter", "да, продолжай"),
    *("はい、続けてください", "好的，继续", "네, 계속 진행해주세요", "نعم", "हाँ, जारी रखो"),
    *("evet, devam et", "/model opus", ""),
]


@pytest.mark.parametrize("reply", APPROVALS)
def test_a_bare_reply_keeps_the_class_before_it(reply):
    for earlier, task_class in ((DESIGN, "architecture"), ("commit and push", "chore")):
        found = classify(reply, ["ok", earlier, "fix the crash"])
        assert (found.task_class, found.inherited) == (task_class, True)


def test_a_bare_reply_with_nothing_before_it_is_cautious():
    for reply in APPROVALS:
        found = classify(reply, itertools.repeat("yes"))
        assert (found.probabilities["code"], found.inherited) == (1, False)


def test_an_approval_with_a_new_task_is_that_task():
    found = classify("yes, go ahead and commit it", [DESIGN])
    assert (found.task_class, found.inherited) == ("chore", False)


def test_asking_for_the_work_keeps_a_hard_class_but_not_an_easy_one():
    assert classify("ok, implement it", [DESIGN]).task_class == "architecture"
    assert classify("ok, fix it", ["Where is the limit defined?"]).task_class == "code"


def test_earlier_prompts_are_read_only_as_needed():
    previous = iter(["ok", DESIGN, "unread"])
    classify("Is the cache shared between workers?", previous)
    classify("yes", previous)
    assert list(previous) == ["unread"]


@pytest.mark.parametrize(
    "prompt",
    [
        *(
            "That didn’t work.",
            "it still fails when I click save",
            "Nope, same error",
            "didn't work",
        ),
        *("why is it still failing?", "I ran it again and I'm getting the same error"),
        *("The test is still failing", "it doesn't work", "sigue fallando", "não funcionou"),
        *("ça ne marche toujours pas", "Das hat nicht funktioniert", "всё ещё не работает"),
        *("まだ動かないです", "还是不行", "여전히 안 돼요"),
    ],
)
def test_a_report_that_the_last_attempt_failed_is_a_complaint(prompt):
    found = classify(prompt, ["Rename cnt to count"])
    assert (found.complaint, found.task_class) == (True, "debug")


@pytest.mark.parametrize(
    "prompt",
    [
        "If it still fails, open an issue",
        "Is it still failing?",
        "List all the tests that still fail",
        "Make sure that bad input still fails",
        "Return the same error for both cases",
        "Add a test that an expired token still fails",
        "The export button doesn't work on Safari",
        "It still works, thanks",
        "Is the port still the same?",
    ],
)
def test_other_talk_of_failure_is_no_complaint(prompt):
    assert not classify(prompt).complaint


@pytest.mark.parametrize(
    ("prompt", "is_reply"),
    [("yes", True), ("option 2", True), ("no thanks", False), ("", False), ("ok, push it", False)],
)
def test_only_an_approval_or_a_choice_is_a_reply(prompt, is_reply):
    assert classify(prompt, [DESIGN]).is_reply == is_reply


@pytest.mark.parametrize(
    ("said", "work"),
    [
        ("That is renamed. Want me to redesign the schema?", "redesign the schema"),
        ("I suggest refactoring the loader.", "refactor the loader"),
        ("I can shard the queue. Shall I go ahead?", "shard the queue"),
        ("The tests pass. Push the branch?", "Push the branch"),
        ("All done. Let me know if you need anything else.", ""),
        ("", ""),
    ],
)
def test_proposed_work(said, work):
    assert proposed_work(said) == work
