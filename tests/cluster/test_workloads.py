from proxy.ledger.period import DAY, HOUR
from proxy.ledger.totals import Selection
from proxy.storage import workloads
from proxy.storage.store import open_books
from tests.ledger.test_workloads import OTHERS, one_offs
from tests.support.ledger import NOON, book, call


def test_a_flood_is_merged_in_the_ledger_and_recurring_jobs_stay(tmp_path, monkeypatch, url):
    monkeypatch.setattr(workloads, "MOST_IN_A_DAY", 100)
    monkeypatch.setattr(workloads, "KEPT_OF_A_FULL_DAY", 10)
    cheap = {"actual": 0.01, "savings": {"novel": 0.5}}
    recurring = [
        *(call(**cheap, workload="daily", at=NOON - days * DAY) for days in (1, 0)),
        *(call(**cheap, workload="hourly", at=NOON + hours * HOUR) for hours in (0, 1)),
    ]
    floods = [one_offs([*range(n, n + 130)] * 2, savings={"novel": 1.0}) for n in (0, 130)]
    book(tmp_path, floods[0] + recurring, url=url)
    book(tmp_path, floods[1], url=url)
    with open_books(tmp_path, url) as books:
        found = books.groups(Selection(), "workload")
        keys = "SELECT count(DISTINCT key) FROM rollups WHERE dimension LIKE ?"
        assert books.db.execute(keys, ("workload%",)).fetchone()[0] == len(found) == 11
        assert books.last_requests(["hourly"], False) == {"hourly": recurring[-1]}
    assert found["daily"].requests == found["hourly"].requests == 2
    assert "" not in found and sum(each.requests for each in found.values()) == 524
    assert found[OTHERS].other_levers == {"novel": found[OTHERS].requests}
