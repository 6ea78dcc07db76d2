"""The page's table of shadow comparisons."""

import time
from typing import NamedTuple

from proxy.ledger.record import SHADOW
from proxy.ledger.totals import Selection, Totals
from proxy.reporting.trials import StudySummary, read_studies
from proxy.storage.books import SqlBooks


class StudyRow(NamedTuple):
    study: StudySummary
    served_usd: float
    shadow_usd: float
    """Both are the workload's in the period, whoever sent it."""


def read_study_rows(ledger: SqlBooks, selection: Selection) -> list[StudyRow]:
    studies = [] if selection.subscription else read_studies(ledger, time.time())
    spend = ledger.groups(selection, "workload") if studies else {}
    return [
        StudyRow(study, totals.actual_usd - shadow_usd, shadow_usd)
        for study in studies
        for totals in [spend.get(study.workload, Totals())]
        for shadow_usd in [-totals.by_lever.get(SHADOW, 0.0)]
    ]
