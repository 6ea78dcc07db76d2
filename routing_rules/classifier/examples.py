"""Labelled prompts to train on: a user's files, and the seed set that ships with the package."""

import gzip
import tomllib
import zlib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import cast

import msgspec

from routing_rules.classifier.lines import decode_line, numbered_lines
from routing_rules.classifier.weights import Label


class Example(msgspec.Struct, frozen=True):
    prompt: str
    label: Label = msgspec.field(name="class")
    group: str = ""
    """Where it comes from, such as a repository. Confidence is calibrated across groups."""


def read_examples(path: Path) -> list[Example]:
    """Lines of `{"prompt", "class"}`, gzipped or not. Raises `ValueError`, naming the place."""
    examples = []
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for number, line in numbered_lines(file):
                try:
                    examples.append(decode_line(line, Example))
                except ValueError as error:
                    raise ValueError(f"{path}, line {number}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: cannot be read: {error}") from None
    return examples


def seed_examples() -> Iterator[Example]:
    source = files(__package__).joinpath("data/seed.toml").read_text(encoding="utf-8")
    for label, prompts in tomllib.loads(source).items():
        for prompt in prompts.splitlines():
            yield Example(prompt.replace("\\n", "\n"), cast(Label, label))
