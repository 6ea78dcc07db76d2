import pytest

from tests.support.postgres import database_url, postgres  # noqa: F401
from tests.support.team import database, start_team  # noqa: F401


@pytest.fixture(autouse=True)
def outages_are_not_waited_out(monkeypatch):
    monkeypatch.setattr("proxy.storage.retrying.GRACE_SECONDS", 0.0)
