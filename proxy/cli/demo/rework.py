"""Two days on one feature: files read again, a compaction, and a test that keeps failing."""

from dataclasses import replace
from random import Random

from proxy.cli.demo import filler
from proxy.cli.demo.script import Agent, Script, Step, new_id

_BRIEFING = (
    "Prices are whole cents everywhere, and only the invoice module may round them."
    " Implement gift cards that can be split across several orders, with tests."
)
_ASK_FOR_SUMMARY = "CRITICAL: Respond with TEXT ONLY. Sum up the work so far."
_SUMMARY_OPENING = "This session is being continued from an earlier conversation."
_RUN_TESTS = {"command": "pytest -q"}


def long_feature(rng: Random, agent: Agent, first_day: float, second_day: float) -> list[Step]:
    files = {filler.path(rng): filler.source_code(rng, rng.randint(8, 16)) for _ in range(5)}
    paths = list(files)

    def read(script: Script, names: list[str]) -> None:
        for name in names:
            script.call("Read", {"file_path": name}, files[name])

    def edit(script: Script, name: str) -> None:
        change = {"file_path": name, "new_string": filler.source_code(rng, 2)}
        script.call("Edit", change, "The file has been updated.")

    first = _session(rng, agent, first_day)
    read(first, paths[:3])
    first.answer(filler.prose(rng, 8))

    second = _session(rng, agent, second_day)
    read(second, paths[1:])
    edit(second, paths[3])
    second.call("Bash", _RUN_TESTS, filler.suite_output(rng, failures=1), failed=True)
    read(second, paths[1:2])
    second.call("Bash", _RUN_TESTS, filler.suite_output(rng))
    second.answer(filler.prose(rng, 8))
    second.say(_ASK_FOR_SUMMARY)
    second.answer(summary := filler.prose(rng, 12))

    resumed = Script(rng, second.agent, second.now)
    resumed.say(f"{_SUMMARY_OPENING} {summary}")
    read(resumed, [paths[3], paths[0]])
    failure = filler.suite_output(rng, failures=2)
    for attempt in range(5):
        if attempt % 2:
            edit(resumed, paths[3])
        resumed.call("Bash", _RUN_TESTS, failure, failed=True)
    resumed.call("Bash", _RUN_TESTS, filler.suite_output(rng))
    resumed.answer(filler.prose(rng, 8))
    return first.steps + second.steps + resumed.steps


def _session(rng: Random, agent: Agent, start: float) -> Script:
    session = {"x-claude-code-session-id": new_id(rng)}
    script = Script(rng, replace(agent, headers=agent.headers | session), start)
    script.say(_BRIEFING)
    return script
