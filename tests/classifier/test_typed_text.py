import pytest
from hypothesis import given
from hypothesis import strategies as st

from routing_rules.classifier import typed_text

REMINDER = "<system-reminder>\nDebug every deadlock.\n</system-reminder>"


@pytest.mark.parametrize(
    ("block", "typed"),
    [
        (f"{REMINDER}\n{REMINDER}\nrun the tests\n{REMINDER}", "run the tests"),
        ("[Request interrupted by user]\r\nuse tabs", "use tabs"),
        ("<ide_opened_file>a.py</ide_opened_file>what is this?", "what is this?"),
        (
            "<command-message>review is running</command-message>\n"
            "<command-name>/review</command-name>\n<command-args>the parser</command-args>",
            "/review the parser",
        ),
        ("add a flag\n\n# *SEARCH/REPLACE block* Rules:\n\nEvery block...", "add a flag"),
        ("why is <system-reminder> in my log?", "why is <system-reminder> in my log?"),
        ("centre this <div>text</div>", "centre this <div>text</div>"),
    ],
)
def test_what_was_typed_is_kept(block, typed):
    assert typed_text(block) == typed


@pytest.mark.parametrize(
    "block",
    [
        REMINDER,
        "<local-command-caveat>Ignore.</local-command-caveat>",
        "<local-command-stdout>Set model</local-command-stdout>",
        "<task-notification><status>done</status></task-notification>",
        "[Request interrupted by user for tool use]",
        "Tool loaded.",
        f"{REMINDER}This session is being continued from a previous conversation. Summary: ...",
        "Base directory for this skill: /skills/pdf\n\n# PDF",
        "# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>Be brief.</INSTRUCTIONS>",
        "<environment_context>\n<cwd>/repo</cwd>\n</environment_context>",
        "OBSERVATION:\nTraceback (most recent call last):",
        "<returncode>1</returncode>\n<output>failed</output>",
    ],
)
def test_a_block_that_the_client_wrote_leaves_nothing(block):
    assert typed_text(block) == ""


def test_a_prompt_survives_a_huge_reminder():
    assert typed_text(f"<system-reminder>{'x' * 5_000_000}</system-reminder>push") == "push"


def test_the_result_is_bounded():
    assert len(typed_text("<system-reminder>" * 500_000)) < 300_000


@given(st.text(max_size=200), st.text(max_size=200))
def test_a_reminder_never_changes_the_result(prompt, injected):
    assert typed_text(f"<system-reminder>{injected}</system-reminder>{prompt}") == typed_text(
        prompt
    )


@pytest.mark.parametrize(
    "envelope",
    [
        "<context>Monday</context>\n<frobState>idle</frobState>\n<userRequest>\n@\n</userRequest>",
        "<relay><origin>chat</origin><text>@</text></relay>",
        "<panel_layout>two columns</panel_layout>\n@",
        "<whatever>@</whatever>",
    ],
)
def test_an_unknown_envelope_comes_off(envelope):
    assert typed_text(envelope.replace("@", "run the tests")) == "run the tests"


@pytest.mark.parametrize(
    "block",
    [
        "<div><p>Hello</p></div>",
        "<UserContext>\n<App/>\n</UserContext>\nadd a theme",
        "<order_list><id>4</id></order_list>\nconvert this to JSON",
        "<pr_description>The total is wrong.</pr_description>\nImplement the change.",
    ],
)
def test_pasted_markup_is_kept(block):
    assert typed_text(block) == block
