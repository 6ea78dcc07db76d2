"""Reads a client's JSON, so that whatever is wrong with it is refused by name and place."""

from collections.abc import Iterator
from typing import Any, TypeVar

from proxy.exact import Json
from proxy.server.dialects.errors import InvalidRequestError

T = TypeVar("T")

_KINDS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


class Fields:
    """One object of a request. A field that is null counts as absent."""

    def __init__(self, values: object, place: str = "", adapted: list[str] | None = None) -> None:
        if not isinstance(values, dict):
            raise InvalidRequestError(place, "must be an object")
        self.values: Json = values
        self.place = place
        self.adapted = [] if adapted is None else adapted
        """The names of the changes made so far. All objects of a request share the list."""
        self._read: set[str] = set()

    def note_adapted(self, change: str) -> None:
        self.adapted.append(change)

    def place_of(self, name: str) -> str:
        return f"{self.place}.{name}" if self.place else name

    def refusal(self, name: str, problem: str) -> InvalidRequestError:
        return InvalidRequestError(self.place_of(name), problem)

    def unsupported(self, name: str) -> InvalidRequestError:
        return self.refusal(name, f"is {self.values.get(name)!r:.60}, which is not supported")

    def any(self, name: str) -> Any:
        self._read.add(name)
        return self.values.get(name)

    def get(self, name: str, kind: type[T]) -> T | None:
        value = self.any(name)
        if value is None or type(value) is kind:
            return value
        raise self.refusal(name, f"must be {_KINDS[kind]}")

    def need(self, name: str, kind: type[T]) -> T:
        value = self.get(name, kind)
        if value is None:
            raise self.refusal(name, "is required")
        return value

    def child(self, name: str) -> "Fields":
        """The object under `name`, or an empty one."""
        return Fields(self.get(name, dict) or {}, self.place_of(name), self.adapted)

    def children(self, name: str) -> Iterator["Fields"]:
        for index, values in enumerate(self.get(name, list) or ()):
            yield Fields(values, f"{self.place_of(name)}[{index}]", self.adapted)

    def unread(self) -> list[str]:
        return [name for name, v in self.values.items() if v is not None and name not in self._read]
