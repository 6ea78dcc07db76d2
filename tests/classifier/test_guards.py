import pytest

from routing_rules.classifier import Weights, classify, lowest_tier
from routing_rules.loader import load_rules

BOLD = load_rules("aggressive").rules
ALWAYS_A_CHORE = Weights(("chore", "code"), (9000, 0), {})


def verdict(prompt, model=None):
    found = classify(prompt, ["commit and push"], model)
    confidence = BOLD.routing.confidence
    return lowest_tier(found, BOLD.classes, confidence.haiku, confidence.opus)


@pytest.mark.parametrize("model", [None, ALWAYS_A_CHORE])
@pytest.mark.parametrize(
    ("prompt", "task_class"),
    [
        ("why is the shop unreachable", "debug"),
        ("where is the leak?", "debug"),
        ("what is eating the heap", "debug"),
        ("how much warfarin can I take with aspirin?", "high_stakes"),
        ("could we be sued over these cookies?", "high_stakes"),
    ],
)
def test_faults_and_stakes_stay(prompt, task_class, model):
    assert verdict(prompt, model).task_class == task_class


@pytest.mark.parametrize(
    "prompt",
    [
        *("truncate the audit table", "git push --force", "revoke the deploy key"),
        *("merge main and take theirs", "run the cleanup script in production"),
        *("What's the capital of Peru?", "what is a monad", "explain Bayes' theorem"),
    ],
)
def test_destruction_and_knowledge_get_no_easy_class(prompt):
    assert verdict(prompt).tier != "haiku"
    assert classify(prompt, model=ALWAYS_A_CHORE).probabilities["chore"] == 0


@pytest.mark.parametrize(
    ("prompt", "tier"),
    [
        ("remove the unused imports", "haiku"),
        ("where is the production config?", "haiku"),
        ("add a dosage field to the patients form", "sonnet"),
    ],
)
def test_ordinary_work_is_left_alone(prompt, tier):
    assert verdict(prompt).tier == tier


def test_a_class_that_a_rule_chose_has_no_odds_in_its_reason():
    assert "%" not in verdict("commit and push").reason + verdict("where is the leak?").reason


@pytest.mark.parametrize(
    ("prompt", "task_class"),
    [
        ("Is the tax rounding in totals.py correct?", "high_stakes"),
        ("Is the locking in pool.py safe?", "code"),
        ("What is dependency inversion?", "code"),
        ("tcp keepalive interval", "code"),
        ("restart got stuck why", "debug"),
    ],
)
def test_judgement_definitions_and_bare_topics_are_not_easy(prompt, task_class):
    found = classify(prompt)
    assert found.probabilities["lookup"] + found.probabilities["chore"] == 0
    assert task_class == "code" or found.task_class == task_class
