"""State is stored by field name, so a name that has been stored must stay."""

from pathlib import Path

from msgspec import inspect

from proxy.ledger.record import CallRecord
from proxy.planning.context_history import ProjectMemory
from proxy.planning.state import Conversation, Tenant
from proxy.prompt.trims import Trim
from proxy.recordings.capture.format import Checkpoint


def names_in(kind, path):
    is_array = getattr(kind, "array_like", False) or isinstance(kind, inspect.NamedTupleType)
    for position, field in enumerate(getattr(kind, "fields", ())):
        yield (name := f"{path}.{position if is_array else field.encode_name}")
        yield from names_in(field.type, name)
    inner = [getattr(kind, "item_type", None), getattr(kind, "value_type", None)]
    for each in filter(
        None, [*inner, *getattr(kind, "types", ()), *getattr(kind, "item_types", ())]
    ):
        yield from names_in(each, path)


def test_every_stored_name_is_still_read():
    kinds = (Conversation, Tenant, CallRecord, Checkpoint, Trim, ProjectMemory)
    now = {name for kind in kinds for name in names_in(inspect.type_info(kind), kind.__name__)}
    stored = (Path(__file__).parent / "stored_names.txt").read_text(encoding="utf-8").split()
    assert set(stored) - now == set()
