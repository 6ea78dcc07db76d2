import json

import pytest
from click.testing import CliRunner

from proxy.cli import main
from tests.support.team import start_team  # noqa: F401


@pytest.fixture
def report():
    """Runs `tokenthrift report` on a folder. With `--json`, the figures come back decoded."""

    def run(folder, *options):
        done = CliRunner().invoke(main, ["report", "--data-dir", str(folder), *options])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in options else " ".join(done.stdout.split())

    return run
