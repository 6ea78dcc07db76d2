"""What a person says about routing, by table."""

import pytest

from routing_rules.classifier.overrides import Overrides, overrides_in


@pytest.mark.parametrize(
    ("typed", "choice", "holds"),
    [
        ("+opus rename the variable", "opus", False),
        ("rename the variable +Sonnet.", "sonnet", False),
        ("+haiku no, +opus", "opus", False),
        ("直して+opus", "opus", False),
        ("x " * 5000 + "+haiku " + "y " * 5000, "haiku", False),
        ("x\n" * 900_000 + "+haiku\n" + "y\n" * 900_000, "haiku", False),
        ("+opus\n" + "x\n" * 1_100_000 + "+haiku\n" + "y\n" * 1_100_000, "opus", False),
        ('+sonnet\nThe log says "+haiku".', "sonnet", False),
        ("+auto", "auto", False),
        ("ok, go back to automatic routing", "auto", False),
        ("use opus for this: rename the variable", "opus", False),
        ("Please switch to Claude Sonnet 5.6 and add the index.", "sonnet", False),
        ("Use Haiku to bump the version in the config.", "haiku", False),
        ("that was routed wrong, use the big model", "strongest", False),
        ("Sort these keys. The cheap model is fine.", "haiku", False),
        ("Opus: is this lock needed", "opus", False),
        ("Let Sonnet handle the tests", "sonnet", False),
        ("Benutze Opus für den Entwurf", "opus", False),
        ("don't use haiku, use sonnet", "sonnet", False),
        ("Opus is overkill for a rename, so let Haiku do it", "haiku", False),
        ("mind putting opus on this one?", "opus", False),
        ("keep us on sonnet till the release is out", "sonnet", True),
        ("Stay on Opus", "opus", True),
        ("stay on +sonnet", "sonnet", True),
        ("use haiku from now on", "haiku", True),
        ("For the rest of this session, use Opus.", "opus", True),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_choice_of_tier(typed, choice, holds):
    assert overrides_in(typed)[:2] == (choice, holds)


@pytest.mark.parametrize(
    "typed",
    [
        "Is Opus better than Sonnet at SQL?",
        "Should I use Opus for this?",
        "What does `+opus` do?",
        'The issue says "use haiku for this", so close it.',
        "The issue says “use +haiku for “easy” ones”, so close it.",
        "The issue says «use +haiku for «easy» ones», so close it.",
        "The issue says 「use +haiku for 「easy」 ones」, so close it.",
        "The issue says „use +haiku for „easy“ ones“, so close it.",
        "Review this:\n```\nuse opus\n+haiku\n```",
        "@@ -1,2 +1,3 @@\n sonnet\n+haiku\n",
        "model: haiku\nretries: 3",
        "haiku, sonnet, opus",
        "Open docs/opus.md",
        "Use Haiku in the config.",
        "Make our bot use Sonnet.",
        "Use Opus for the audio track.",
        "Write a haiku about linkers.",
        "We mix sonnet+haiku here.",
        "Why does the log say « use opus »?",
        "no, the other folder",
        "The footer shows the wrong year.",
        "I wrote this with Opus",
        "The /login route is wrong.",
        "Add an are-you-sure prompt, and make sure it works.",
        "I think more tests would help.",
    ],
)
def test_naming_a_model_or_a_route_says_nothing(typed):
    assert overrides_in(typed) == Overrides()


@pytest.mark.parametrize(
    "typed",
    [
        "That was routed wrong.",
        "are you sure?",
        "Hmm, are you really sure about the limit?",
        "No, that's not right.",
        "wrong model",
        "You misread the question.",
        "¿Estás seguro?",
    ],
)
def test_a_correction(typed):
    assert overrides_in(typed) == Overrides(corrects=True)


@pytest.mark.parametrize(
    "typed", ["ultrathink: list the files", "Think very hard about it.", "don't use haiku for this"]
)
def test_a_call_for_more_thought(typed):
    assert overrides_in(typed) == Overrides(wants_thought=True)
