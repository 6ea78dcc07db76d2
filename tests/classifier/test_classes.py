import pytest
from hypothesis import given
from hypothesis import strategies as st

from routing_rules.classifier import Classification, classify, lowest_tier
from routing_rules.loader import load_rules
from routing_rules.vocabulary import TASK_CLASSES, TIERS

BALANCED = load_rules("balanced").rules

PLAIN = {
    "lookup": [
        "What does parse_header return?",
        "Where is the retry limit defined?",
        "Which file contains the database settings?",
        "List the files in the src directory",
        "Show me the contents of package.json",
        "What is the default port?",
        "Where is the error handler registered?",
        "¿Dónde está el archivo de rutas?",
        "라우터 파일은 어디에 있어?",
    ],
    "format": [
        "Rename the variable cnt to count",
        "Rename fetchAll to loadAll across the codebase",
        "Fix the typo in the README",
        "Fix the typo in the architecture overview",
        "Format this file with black",
        "Reformat this JSON with two-space indentation",
        "Sort the imports in a.py and b.py",
        "Fix the lint errors",
        "Corrige la faute de frappe dans le titre",
    ],
    "summarize": [
        "Summarize this file",
        "Summarise the changes in this PR in three bullet points",
        "Summarize the architecture document",
        "Summarize the error log",
        "Write a commit message for these changes",
        "Write a changelog entry for this release",
        "Draft release notes for version 3",
        "Summarize this: " + "The harbour froze early that year, and the boats stayed in. " * 90,
        "この記事を要約して",
    ],
    "chore": [
        "Commit and push",
        "Commit these changes and push to origin",
        "Commit the deadlock fix",
        "Run the test suite",
        "Create a branch called feature/login",
        "Open a pull request",
        "Bump the version to 1.4.0",
        "git status",
        "커밋해줘",
        "运行测试",
    ],
    "code": [
        "Implement a function that parses ISO dates",
        "Add a logout button to the header",
        "Write unit tests for the cart module",
        "Refactor the user service to use dependency injection",
        "Add a --verbose flag and commit it",
        "Implement an LRU cache with tests",
        "Add an endpoint that returns the changelog",
        "Review this pull request",
        "Implementiere eine Funktion zum Sortieren",
    ],
    "bugfix": [
        "Fix the TypeError in utils.py line 12",
        "Fix the failing test in test_cart.py",
        "Fix the bug where the total is wrong for empty carts",
        "The login page crashes with a KeyError when the email is blank. Fix it.",
        "Исправь ошибку в парсере",
    ],
    "architecture": [
        "Design the architecture for a multi-region payment platform",
        "Design a distributed rate limiter",
        "What are the trade-offs between event sourcing and CRUD for our ledger?",
        "Should we use Kafka or RabbitMQ for order events?",
        "Plan how to split our monolith into microservices",
        "Propose a schema and migration strategy for multi-tenancy",
        "设计一个分布式任务调度系统",
    ],
    "debug": [
        "The checkout test fails intermittently in CI",
        "Find the root cause of this deadlock",
        "Debug why the server hangs under load",
        "Investigate the memory leak in production",
        "Why does the job sometimes crash?",
        "There is a race condition somewhere and I can't reproduce it",
        "간헐적으로 실패하는 원인을 조사해줘",
    ],
}


def verdict(prompt, previous=()):
    confidence = BALANCED.routing.confidence
    found = classify(prompt, previous)
    return lowest_tier(found, BALANCED.classes, confidence.haiku, confidence.opus)


@pytest.mark.parametrize("task_class", PLAIN)
@pytest.mark.parametrize(
    "pleasantry", ["", "Please ", "Thanks, that looks great! ", "Hi there, quick question: "]
)
def test_plain_prompts_land_on_their_class_and_tier(task_class, pleasantry):
    found = {prompt[:80]: verdict(pleasantry + prompt) for prompt in PLAIN[task_class]}
    expected = (task_class, BALANCED.classes[task_class])
    assert {k: v for k, v in found.items() if (v.task_class, v.tier) != expected} == {}


@pytest.mark.parametrize(
    "prompt",
    [
        "Rename the package and redesign the plugin architecture",
        "Run the tests and figure out why they fail at random",
        "Summarize the trade-offs of sharding, then design the migration",
        "Explain why the workers deadlock under load",
        "List all the race conditions that could corrupt the index",
        "Show me why the cache sometimes returns stale data",
        "Commit this, then investigate the intermittent timeout",
        "What does it take to make the system multi-region? Compare the options.",
    ],
)
def test_hard_requests_with_an_easy_verb_stay_on_opus(prompt):
    assert verdict(prompt).tier == "opus"


@pytest.mark.parametrize(
    "prompt",
    [
        "Push notifications should arrive within a second",
        "Merge the billing and invoice services into one",
        "Translate this Python module to Rust",
        "Format the disk layout so that writes are lock free",
        "Summarize this file and add tests for it",
        "Run the tests and fix any failures",
        "Rename the column and write a migration that backfills it",
        "Tag each request with a trace id in the middleware",
        "Ödeme sistemini baştan tasarla",
        "Suunnittele maksujärjestelmä uudelleen",
        "صمم بنية نظام الدفع",
        "ออกแบบระบบชำระเงินใหม่",
        "भुगतान प्रणाली को फिर से बनाओ",
        "Add caching to the database layer",
        "xqzt vbnm",
        "/frobnicate",
    ],
)
def test_real_work_and_unfamiliar_words_never_go_to_haiku(prompt):
    assert verdict(prompt).tier != "haiku"


def test_a_request_after_a_huge_paste_is_read():
    prompt = "GET /health 200\n" * 500_000 + "Find the root cause of these timeouts."
    assert verdict(prompt).task_class == "debug"


@given(st.text(st.characters(), max_size=1500) | st.sampled_from(["\ud83d", "ﷺ" * 900]))
def test_any_text_gets_probabilities_that_sum_to_one(prompt):
    found = classify(prompt)
    assert set(found.probabilities) == set(TASK_CLASSES)
    assert sum(found.probabilities.values()) == pytest.approx(1)
    assert found.probabilities[found.task_class] == max(found.probabilities.values())


@pytest.mark.parametrize("prompt", ["rename zebra9 to yak", "is zebra9 up yet?", "zebra9"])
def test_reasons_do_not_quote_the_prompt(prompt):
    assert "zebra9" not in verdict(prompt).reason + verdict("yes", [prompt]).reason


def spread(**probabilities):
    return Classification(
        max(probabilities, key=probabilities.get), probabilities, "", False, False
    )


@pytest.mark.parametrize(
    ("found", "task_class", "tier"),
    [
        (spread(lookup=0.35, chore=0.25, code=0.4), "lookup", "haiku"),
        (spread(lookup=0.59, bugfix=0.41), "bugfix", "sonnet"),
        (spread(lookup=0.75, debug=0.15, architecture=0.1), "debug", "opus"),
    ],
)
def test_probabilities_add_up_by_tier_and_the_class_agrees(found, task_class, tier):
    result = lowest_tier(found, BALANCED.classes, 0.6, 0.25)
    assert (result.task_class, result.tier) == (task_class, tier)


@given(st.sampled_from(TIERS), st.floats(0, 1), st.floats(0, 1), st.text(max_size=40))
def test_a_mapping_with_one_tier_always_gives_that_tier(tier, haiku, opus, prompt):
    classes = dict.fromkeys(TASK_CLASSES, tier)
    assert lowest_tier(classify(prompt), classes, haiku, opus).tier == tier
