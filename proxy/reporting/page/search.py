"""Finding a conversation from any ID that the page, `report` or a reply's headers show."""

from proxy.ledger.record import CallRecord
from proxy.storage.books import SqlBooks

MOST_MATCHES = 20


def calls_named(ledger: SqlBooks, text: str) -> list[CallRecord]:
    """A call of each conversation that `text` may mean, and one more if there are too many.

    It is the start of a conversation's or a call's ID, or the whole of a workload's.
    """
    for name in dict.fromkeys((text, text.lower())):
        conversations = ledger.find_conversations(name, MOST_MATCHES + 1)
        calls = [*filter(None, map(ledger.first_call, conversations))]
        calls = calls or ledger.find_calls(name, MOST_MATCHES + 1)
        calls = calls or [
            call for kind in (False, True) for call in ledger.last_requests([name], kind).values()
        ]
        if calls:
            return list({call.conversation: call for call in calls}.values())
    return []
