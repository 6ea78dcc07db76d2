import json

import pytest
from click.testing import CliRunner

from proxy.cli.commands.classify import command as classify
from proxy.prompt.reader import PromptReader
from proxy.prompt.workloads import workload_id
from routing_rules.workloads import workload_of
from tests.rules.test_rules_command import run
from tests.support.gateway import HAIKU, OPUS, running

SEARCH = {"name": "search", "description": "Finds orders.", "input_schema": {"type": "object"}}
REFUND = {"name": "refund", "description": "Pays back.", "input_schema": {"type": "object"}}
MARKER = {"cache_control": {"type": "ephemeral"}}
PEOPLE = ["Alice", "Bob Jones", "José van der Berg", "Dr. Mary-Ann O'Neil", "J. K. Li", "Иван Ли"]
PEOPLE += ["April Chen"]
FIRMS = ["Acme", "Globex Corporation", "Smith & Sons", "Initech, Inc.", "IBM", "AT&T", "eBay"]
HANDLES = ["jdoe", "mary_ann", "bob77", "Kim"]
DATES = ["2026-03-01", "Monday, March 2nd, 2026", "3 May 2027 at 4:05 PM EST", "Tue Dec 29 2026"]
IDS = ["7", "ORD-1042", "cus_NffrFeUfNV", "3f2b8c1e-aaaa-4bcd-8e21-0123456789ab", "#88", "1,204.50"]
PLACES = ["/home/ann/shop", "C:\\Users\\Bo\\app", "~/x", "src/main.py", "https://a.test/b?c=d&e=f"]


def body(**fields):
    messages = [{"role": "user", "content": "Design the billing system"}]
    return {"model": OPUS, "max_tokens": 64, "messages": messages, **fields}


def id_of(named="", **fields):
    return workload_id(PromptReader(b"salt").read(json.dumps(body(**fields)).encode(), "t"), named)


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("You are helping {} with a booking.", PEOPLE),
        ("The customer's name is {}. Be kind.", PEOPLE + HANDLES),
        ("Draft replies to {}, and keep them short.", PEOPLE),
        ("Help {} plan the week.", PEOPLE),
        ("{} is the account holder. Check their orders.", PEOPLE),
        ("You manage {}'s calendar.", PEOPLE),
        ("Classify each ticket from {} as Urgent or Routine.", PEOPLE),
        ("Reviewer: {}. Label the mail.", PEOPLE),
        ("Classify the mail sent to {} by urgency.", PEOPLE),
        ("{}, our client, likes short notes.", PEOPLE),
        ("The current user is {}, who pays.", PEOPLE + HANDLES),
        ("user_id={} locale=en", HANDLES),
        ("User {} is asking.", PEOPLE),
        ("Be brief.\nUser: {}\nPlan: paid", PEOPLE + HANDLES),
        ("Be brief.\n- **Customer name:** {}\n", PEOPLE + HANDLES),
        ('Be brief. {{"user_name": "{}", "plan": "paid"}}', PEOPLE + HANDLES),
        ("Be brief. <customer>{}</customer>", PEOPLE + HANDLES + FIRMS),
        ("You are the support agent for {}. Answer politely.", FIRMS),
        ("Review changes to the {} project.", ["Apollo", "Blue Heron"]),
        ("Review changes in project {}.", ["Apollo", "billing-api", "'shop'", "acme/web"]),
        ("Today is {}. Summarise the text.", DATES),
        ("Summarise the text.\nNow: {}", [*DATES, "2026-03-01T10:00:00+02:00"]),
        ("This is about order {}. Find it.", IDS),
        ("They have {} open.", ["1 ticket", "12 tickets"]),
        ("Files are in {}, so look there.", PLACES),
        ("Send it to {}.", ["a@b.test", "mary.ann+x@mail.example.org", "@bob"]),
        ("今天是{}。请总结文本。", ["2026年3月1日", "2027年12月25日"]),
    ],
)
def test_one_job_has_one_id(template, values):
    found = {value: id_of(system=template.format(value)) for value in values}
    assert len(set(found.values())) == 1, found


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("{} the text.", ["Summarise", "Translate", "Proofread", "Do not summarise"]),
        ("Translate the text to {}.", ["French", "German", "Xhosa", "Zulu"]),
        ("Answer in {}.", ["French", "Brazilian Portuguese", "JSON", "YAML", "verse"]),
        ("Reply in {}.", ["Icelandic", "Basque"]),
        ("You are an expert in {}.", ["Cardiology", "Maritime Law"]),
        ("Return the {}.", ["Title", "Author"]),
        ("Pick from {}.", ["Billing, Bug, Other", "Happy, Sad, Angry"]),
        ("Write {} code.", ["Python", "Rust", "SQL"]),
        ("Reply with {}.", ["Spam or Ham", "Good or Bad", "good/bad/mixed", "low/mid/high"]),
        ("You are a {}.", ["Legal Translator", "Sentiment Classifier"]),
        ("Task: {}", ["Summarise", "Translate", "Review Code", "Review Contracts"]),
        ("The user {} the answers.", ["writes", "grades"]),
        ("User: {} this for me", ["Shorten", "Explain"]),
        ("Answer questions about {}.", ["Kubernetes", "Tax Law"]),
        ("# Environment\n- {} the database.", ["Read", "Migrate"]),
        ("x-anthropic-billing-header: cc_version=2;\n{} it.", ["Summarise", "Translate"]),
        ("<{0}>the text</{0}>", ["summarise", "translate"]),
        ("用3句话{}文本", ["总结", "翻译"]),
    ],
)
def test_different_jobs_have_different_ids(template, values):
    found = {value: id_of(system=template.format(value)) for value in values}
    assert len(set(found.values())) == len(values), found


def test_different_tools_make_different_jobs():
    other_schema = SEARCH | {"input_schema": {"type": "object", "required": ["city"]}}
    sets = [[], [SEARCH], [REFUND], [SEARCH, REFUND], [other_schema]]
    sets.append([SEARCH | {"description": "Finds flights."}])
    assert len({id_of(system="Help.", tools=tools) for tools in sets}) == len(sets)


def test_the_form_of_a_request_does_not_count():
    blocks = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Help.", **MARKER}]
    reordered = dict(reversed((SEARCH | MARKER).items()))
    deferred = {"name": "later", "defer_loading": True}
    assert id_of(system=blocks, tools=[REFUND, reordered, deferred]) == id_of(
        system="Be brief.\r\n\r\nHelp.", tools=[SEARCH, REFUND]
    )


@pytest.mark.parametrize(
    "machine",
    [
        "x-anthropic-billing-header: cc_version=2.1.{0}; cc_entrypoint={0};",
        "<env>\nWorking directory: here\nPlatform: {0}\n</env>",
        "# Environment\nYou have been invoked here:\n - Primary working directory: x\n  - OS: {0}",
        "gitStatus: A snapshot.\n\nRecent commits:\nmend {0}",
    ],
)
def test_what_a_coding_agent_says_of_its_machine_does_not_count(machine):
    systems = [f"Write code.\n{machine.format(name)}" for name in ("linux", "darwin")]
    assert {id_of(system=system) for system in systems} == {id_of(system="Write code.")}


def test_ids_do_not_change_between_releases():
    system = "You help Ann Lee of Acme on 2 May 2026. Answer in French.\nUser: ann\nSee /srv/a."
    assert id_of(system=system, tools=[SEARCH]) == "w1-122a91e12e0c"


def test_a_header_names_the_workload_and_a_bare_request_has_a_fixed_one():
    assert id_of(" nightly\udcff ", system="Help.") == "nightly?"
    assert id_of(" ", system="Help.") == id_of(system="Help.")
    assert id_of() == id_of(system="", tools=[]) == id_of(system=7, tools=7) == "no-system-prompt"


async def test_a_rule_matches_the_same_id_everywhere(tmp_path, write):
    system = "You are helping {}. Design what they ask for."
    known = workload_of([system.format("Ann")], [SEARCH])
    toolless = workload_of([system.format("Ann")], [])
    rule = {"name": "job", "when": {"workload": [known, toolless, "night*"]}, "tier": "haiku"}
    example = {"prompt": "design it", "system": system.format("Bo"), "tier": "haiku", "rule": "job"}
    rules = json.dumps({"rules": [rule], "examples": [example]})
    path = write(rules)
    assert "Examples 1 of 1 pass" in run("check", path).stdout

    function = {"name": "search", "description": "Finds orders.", "parameters": {"type": "object"}}
    lines = [
        json.dumps({"prompt": "design it", "system": system.format("Cy"), "tools": [tool]})
        for tool in (SEARCH, {"type": "function", "function": function}, REFUND)
    ]
    output = (
        CliRunner().invoke(classify, ["--jsonl", "--rules", str(path)], "\n".join(lines)).stdout
    )
    assert ["rule job" in line for line in output.splitlines()] == [True, True, False]

    async with running(tmp_path, rules) as rig:
        await rig.post(body(system=system.format("Di Wu"), tools=[SEARCH]))
        await rig.post(body(system="Design."), {"x-tokenthrift-workload": "nightly"})
        await rig.post(body(system=system.format("Ed"), tools=[REFUND]))
        assert [sent["model"] for sent in rig.sent] == [HAIKU, HAIKU, OPUS]
