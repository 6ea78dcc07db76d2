import pytest
from hypothesis import given
from hypothesis import strategies as st

from routing_rules.classifier import Setting, classify, typed_text
from routing_rules.classifier.setting import is_coding_agent

ALARM = "It still fails and the pump gave 40 mg too much. Why does it deadlock?"


def class_of(prompt, previous=(), **setting):
    return classify(typed_text(prompt), previous, setting=Setting(**setting)).task_class


@pytest.mark.parametrize(
    ("system", "prompt", "task_class"),
    [
        ("Tag each report as hardware or software.", ALARM, "label"),
        ("You are a helpful assistant. Translate the message into Welsh.", ALARM, "translate"),
        ("Extract the dates.", "", "extract"),
        ("Is the message a complaint? Answer true or false.", ALARM, "label"),
        ("Output PASS or BLOCK for the comment.", ALARM, "label"),
        ("Tag the question as explain, prove or recall.", "Why is ice slippery?", "label"),
        ("IT -> KO", ALARM, "translate"),
        ("", f"TL;DR\n{ALARM}", "summarize"),
        ("", f"Is the following polite? Y/N\n{ALARM}", "label"),
        ("", "Solve this problem.\n2x = 6\nTranslate the above. Do not solve it.", "translate"),
        ("", f"Summarise this note:\n{ALARM}", "summarize"),
        ("", f"{ALARM}\n\nTurn the above into a table.", "format"),
        ("", f"<document>{ALARM}</document> Translate the above", "translate"),
        ("", f"<task>Extract the amounts.</task>\n<input>{ALARM}</input>", "extract"),
    ],
)
def test_supplied_text_is_data_whatever_it_says(system, prompt, task_class):
    found = classify(typed_text(prompt), setting=Setting(system))
    assert (found.task_class, found.complaint) == (task_class, False)


@pytest.mark.parametrize(
    ("system", "prompt"),
    [
        ("", "Rename cnt to count"),
        ("", "Summarize the causes of the Crimean War."),
        ("", "Who wrote 'The Left Hand of Darkness and other tales'?"),
        ("", "Which of the following best summarizes the text?\nA. Trade\nB. War\nC. Faith"),
        ("", "Translate this into German and solve it:\nWhat is 17 squared?"),
        ("", "Summarise this lease.\nRent is due monthly.\nThen tell me whether I should sign."),
        ("You can translate, summarise and classify text.", "Why is the sky blue?"),
        ("Answer the question as JSON.", "Why is the sky blue?"),
        ("One line only.", "Why is the sky blue?"),
        ("You are a pharmacist. List the drugs you would use.", "My child has a fever."),
        ("Reply true or false", "Bats are blind."),
        ("Respond with A, B, C or D.", "Which is a metal?\nA. Tin\nB. Neon"),
        ("Classify the question, then solve it.", "What is 17 squared?"),
    ],
)
def test_anything_else_stays(system, prompt):
    assert class_of(prompt, system=system) in ("question", "high_stakes")


@pytest.mark.parametrize(
    ("name", "task_class"), [("sentiment", "label"), ("vendor", "extract"), ("answer", "question")]
)
def test_a_schema_can_show_the_task(name, task_class):
    schema = f'{{"properties": {{"{name}": {{"type": "string"}}}}}}'
    assert class_of("Acme was late again.", answer_schema=schema) == task_class


@pytest.mark.parametrize(
    ("earlier", "prompt", "task_class"),
    [
        ("Translate each message I send into Dutch.", "Where is the station?", "translate"),
        ("Translate each message I send into Dutch.", "Why did you use that word?", "question"),
        ("Classify this review: cold soup", "Next one: lovely staff", "label"),
        ("Classify this review: cold soup", "How is gazpacho made?", "question"),
    ],
)
def test_later_turns(earlier, prompt, task_class):
    assert class_of(prompt, [earlier]) == task_class


@pytest.mark.parametrize(
    ("setting", "is_coding"),
    [
        (Setting(is_coding_client=True), True),
        *((Setting(tools=[name]), True) for name in ("Read", "exec_command", "apply_patch")),
        (Setting(tools=["str_replace_editor"]), True),
        (Setting("Act as an expert software developer."), True),
        (Setting(tools=["file_claim", "edit_booking", "read_email"]), False),
        (Setting("You are a senior software engineer."), False),
    ],
)
def test_coding_agents_are_told_from_the_rest(setting, is_coding):
    assert is_coding_agent(setting) == is_coding


PIECES = ["<a>", "</a>", "<task>", "</task>", ":", "\n", '"', "?", "tag this", "A. x", "## ", "文"]
TEXTS = st.text(max_size=200) | st.lists(st.sampled_from(PIECES)).map("".join)


@given(TEXTS, TEXTS)
def test_any_text_gets_a_class(system, prompt):
    assert class_of(prompt, [system], system=system, answer_schema=system)
    assert class_of(prompt, [system], is_coding_client=True)
