import json

import pytest
from click.testing import CliRunner

from proxy.cli import main as tokenthrift
from routing_rules.classifier import WeightsError, classify, load_weights
from routing_rules.classifier.examples import seed_examples
from routing_rules.classifier.instruction_model import SHIPPED
from routing_rules.classifier.train import main
from tests.support.outside import shared_data

pytestmark = pytest.mark.xdist_group("training")  # So that one worker imports scikit-learn.


def train(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_a_model_trained_on_own_labels_learns_their_words(tmp_path):
    labels, out = tmp_path / "labels.jsonl", tmp_path / "weights.json"
    rows = [
        {"prompt": f"{verb} shipment {number}", "class": task_class}
        for number in range(60)
        for verb, task_class in (("wibble", "chore"), ("florp", "architecture"))
    ]
    labels.write_text("\n".join(map(json.dumps, rows)), encoding="utf-16")
    assert train(labels, "--out", out, "--no-seed-set").exit_code == 0
    model = load_weights(out)
    assert classify("wibble shipment 99", model=model).task_class == "chore"
    assert classify("florp shipment 99", model=model).task_class == "architecture"
    assert "wibble" not in out.read_text()

    rules = tmp_path / "rules.yaml"
    rules.write_text("version: 1\nrouting: {classifier: weights.json}\n")
    result = CliRunner().invoke(tokenthrift, ["classify", "florp shipment", "--rules", str(rules)])
    assert result.stdout.split()[:4] == ["class", "architecture", "tier", "opus"]


def test_the_shipped_weights_are_what_the_script_trains(tmp_path):
    out = tmp_path / "weights.json"
    assert train(shared_data("routing/agent_prompts.jsonl.gz"), "--out", out).exit_code == 0
    model = load_weights(out)
    for example in seed_examples():
        retrained = classify(example.prompt, model=model).probabilities
        assert classify(example.prompt).probabilities == pytest.approx(retrained, abs=0.03)


def test_the_shipped_instruction_model_is_what_its_script_trains():
    from routing_rules.classifier.train_instructions import fit_instructions

    shipped = json.loads(SHIPPED.read_bytes())
    for name, row in fit_instructions().items():
        assert shipped.get(name, [0] * len(row)) == pytest.approx(row, abs=80)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\n{"prompt": "a", "class": "poetry"}', "labels.jsonl, line 2: Invalid enum value"),
        ("", "no labelled prompts"),
        ('{"prompt": "push", "class": "chore"}', "at least two classes"),
        (None, "labels.jsonl: cannot be read"),
    ],
)
def test_bad_labels_are_explained_and_the_old_weights_stay(tmp_path, content, message):
    labels, out = tmp_path / "labels.jsonl", tmp_path / "weights.json"
    out.write_text("old")
    if content is not None:
        labels.write_text(content)
    result = train(labels, "--out", out, "--no-seed-set")
    assert (result.exit_code, out.read_text()) == (1, "old")
    assert message in result.stderr


def test_labels_are_never_overwritten(tmp_path):
    labels = tmp_path / "labels.jsonl"
    labels.write_text('{"prompt": "push", "class": "chore"}')
    assert "choose another --out" in train(labels, "--out", labels).stderr


VALID = {
    "format": "tokenthrift-classifier",
    "version": 1,
    "labels": ["code", "chore"],
    "bias": [0, 0],
    "rows": {"1": [1, -1]},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2, and this release reads 1"),
        ({"format": "other"}, "its format is not"),
        ({"labels": ["code", "poetry"]}, "poetry"),
        ({"labels": ["code", "code"]}, "distinct labels"),
        ({"rows": {"1": [1]}}, "a number for each"),
        ({"bias": [10**18, 0]}, "out of range"),
    ],
)
def test_unusable_weights_are_explained(tmp_path, change, message):
    path = tmp_path / "weights.json"
    path.write_text(json.dumps(VALID | change))
    with pytest.raises(WeightsError, match=rf"weights\.json.*{message}"):
        load_weights(path)


def test_missing_weights_are_explained(tmp_path):
    with pytest.raises(WeightsError, match=r"absent\.json: cannot read"):
        load_weights(tmp_path / "absent.json")
