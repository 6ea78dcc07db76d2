import textwrap

import pytest

from routing_rules.loader import load_rules


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in the current folder, which is a fresh one, and gives back its name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOKENTHRIFT_RULES", raising=False)

    def write(content, name="rules.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
        return name

    return write


@pytest.fixture
def load(write):
    return lambda content: load_rules(write(content))
