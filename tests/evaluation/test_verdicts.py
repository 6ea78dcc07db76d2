import random
import statistics

import msgspec
import pytest

from proxy.evaluation.drift import Drift
from proxy.evaluation.grading import UNGRADED, UNSETTLED, Grade
from proxy.evaluation.tally import Tally
from proxy.evaluation.verdicts import interval, samples_needed, verdict_of

SAME, WORSE, BETTER = (Grade("expected", *scores) for scores in [(1, 1), (1, 0), (0, 1)])


def tally_of(samples, reference_usd=1.0, candidate_usd=0.5):
    return sum((Tally.of(each, reference_usd, candidate_usd) for each in samples), Tally())


def drawn(draws, worse, better):
    chance = draws.random()
    return WORSE if chance < worse else BETTER if chance < worse + better else SAME


def first_verdict(draws, worse, better, most):
    """Looks after every sample."""
    counts = {WORSE: 0, SAME: 0, BETTER: 0}
    for n in range(1, most + 1):
        counts[drawn(draws, worse, better)] += 1
        fields = dict(zip(("worse", "same", "better"), counts.values(), strict=True))
        outcome = verdict_of(Tally(**fields, reference_score=n, reference_usd=n)).outcome
        if outcome != "not enough data":
            return outcome, n
    return "not enough data", most


@pytest.mark.parametrize(("worse", "better"), [(0.051, 0), (0.101, 0.05)])
def test_a_candidate_just_outside_the_margin_rarely_passes_however_often_one_looks(worse, better):
    draws = random.Random(0)
    outcomes = [first_verdict(draws, worse, better, 200)[0] for _ in range(60)]
    assert outcomes.count("passes") <= 3


@pytest.mark.parametrize(
    ("worse", "better", "outcome", "within"),
    [(0, 0, "passes", 100), (0.02, 0.02, "passes", 200), (0.35, 0.02, "fails", 40)],
)
def test_a_clear_case_is_settled_early(worse, better, outcome, within):
    draws = random.Random(0)
    runs = [first_verdict(draws, worse, better, 1000) for _ in range(15)]
    assert {found for found, _ in runs} == {outcome}
    assert statistics.median(n for _, n in runs) <= within


@pytest.mark.parametrize("candidate_usd", [1.3, 1.0, 0.97])
def test_a_candidate_that_is_as_good_but_saves_nothing_fails(candidate_usd):
    verdict = verdict_of(tally_of([SAME] * 200, 1.0, candidate_usd))
    assert verdict[:2] == ("fails", "it is not cheaper")


def test_differences_that_an_outage_left_unsettled_neither_pass_nor_fail_a_candidate():
    tally = tally_of([SAME] * 850 + [UNSETTLED] * 150)
    assert verdict_of(tally)[:2] == ("not enough data", "it may be worse by more than the margin")
    assert interval(tally)[0] < -0.15
    assert verdict_of(tally_of([SAME] * 990 + [UNSETTLED] * 10)).outcome == "passes"


def test_a_saving_within_the_noise_is_not_enough():
    tally = tally_of([SAME] * 100, 1.0, 0.05) + tally_of([SAME] * 10, 1.0, 8.0)
    assert tally.cost_ratio < 0.8
    assert verdict_of(tally)[:2] == ("not enough data", "it may not be cheaper")


@pytest.mark.parametrize("samples", [[Grade("expected", 0, 0)], [SAME, UNGRADED], [UNGRADED]])
def test_a_grader_that_tells_nothing_passes_nothing(samples):
    tally = tally_of(samples * 300)
    assert (verdict_of(tally).outcome, verdict_of(tally).is_stuck) == ("not enough data", True)
    assert samples_needed(tally) is None


@pytest.mark.parametrize("start", [0, 10])
def test_the_sample_size_that_is_named_is_the_one_that_settles_it(start):
    needed = samples_needed(tally_of([SAME] * start))
    assert verdict_of(tally_of([SAME] * (needed - 1))).outcome == "not enough data"
    assert verdict_of(tally_of([SAME] * needed)).outcome == "passes"


def test_the_interval_agrees_with_the_verdict():
    tally = tally_of([SAME] * 180 + [WORSE] * 12 + [BETTER] * 8)
    low, high = interval(tally)
    assert low < tally.difference == -0.02 < high
    assert verdict_of(tally, -low + 0.001).outcome == "passes"
    assert verdict_of(tally, -low - 0.001).outcome == "not enough data"


def test_stored_tallies_of_two_nodes_add_up_to_the_whole():
    samples = [SAME, WORSE, UNGRADED, Grade("model-judged", 1, 0.5), BETTER, SAME]
    stored = [msgspec.msgpack.encode(tally_of(part)) for part in (samples[:2], samples[2:])]
    one, other = (msgspec.msgpack.decode(each, type=Tally) for each in stored)
    assert other + one == tally_of(samples)
    assert (one + other).methods == {"expected": 4, "model-judged": 1}


def samples_until_alarm(drift, draws, worse, better, most, candidate_usd=0.5):
    for n in range(1, most + 1):
        drift = drift.after(drawn(draws, worse, better), 1.0, candidate_usd, 0.05)
        if drift.alarm:
            return drift, n
    return drift, None


def test_a_fall_is_caught_promptly_after_a_long_good_history():
    draws, delays = random.Random(0), []
    for _ in range(10):
        drift, false_alarm = samples_until_alarm(Drift(), draws, 0.06, 0.05, 3000)
        assert false_alarm is None
        delays.append(samples_until_alarm(drift, draws, 0.4, 0.02, 200)[1])
    assert statistics.median(delays) <= 40


def test_a_candidate_that_becomes_dearer_is_caught():
    drift, delay = samples_until_alarm(Drift(), random.Random(0), 0, 0, 50, candidate_usd=1.5)
    assert (drift.alarm, delay) == ("it has become dearer", 26)
