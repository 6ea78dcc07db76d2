"""The file that lets an evaluation resume: each call, noted before it is sent and when it ends.

It holds the answers' text. It holds no prompt and no credential.
"""

import os
import sys
from hashlib import blake2b
from pathlib import Path

import msgspec
from msgspec import Struct

from proxy.evaluation.answers import UNAVAILABLE, Answer
from proxy.jsonl import LINE_ERRORS
from proxy.recordings.evaluate import EvaluationError

VERSION = 1


class _Header(Struct, tag="tokenthrift-evaluation"):
    version: int


class _Started(Struct, tag="started"):
    call: str
    most_usd: float


class _Ended(Struct, tag="ended"):
    call: str
    usd: float
    answer: Answer | None
    """None if the call may be made again."""


_Line = _Header | _Started | _Ended
_decode = msgspec.json.Decoder(_Line).decode


def journal_path(data_dir: Path, requests: Path, upstream: str) -> Path:
    """One for each file and upstream, so that a simulator's answers never pass for real ones."""
    name = blake2b(os.fsencode(f"{requests.resolve()} {upstream}"), digest_size=8).hexdigest()
    return data_dir / "evaluations" / f"{name}.jsonl"


class Journal:
    """A call that started and never ended counts at its most, and is not made again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.answers: dict[str, Answer] = {}
        self.spent_usd = 0.0
        self._open: dict[str, float] = {}
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._file = path.open("a+b")
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            self._lock()
        except BlockingIOError:
            self._file.close()
            raise EvaluationError("another evaluation of this file is running") from None

    def resume(self) -> None:
        self._file.seek(0)
        end = 0
        for number, line in enumerate(self._file, 1):
            if not line.endswith(b"\n"):
                break  # It was being written when the process died.
            try:
                self._take(_decode(line))
            except LINE_ERRORS as error:
                problem = f"{self.path}:{number}: {error}. To start again, add --fresh."
                raise EvaluationError(problem) from None
            end += len(line)
        self._file.truncate(end)
        self.answers |= dict.fromkeys(self._open, UNAVAILABLE)
        self.spent_usd += sum(self._open.values())
        self._open.clear()

    def clear(self) -> None:
        self._file.truncate(0)

    def start(self, call: str, most_usd: float) -> None:
        if not self._file.seek(0, os.SEEK_END):
            self._write(_Header(VERSION))
        self._write(_Started(call, most_usd))

    def end(self, call: str, usd: float, answer: Answer | None) -> None:
        self._write(_Ended(call, usd, answer))

    @property
    def in_flight(self) -> int:
        return len(self._open)

    @property
    def most_usd(self) -> float:
        """What has been spent, if every call in flight costs its most."""
        return self.spent_usd + sum(self._open.values())

    def close(self) -> None:
        self._file.close()

    def _take(self, line: _Line) -> None:
        match line:
            case _Header(version) if version != VERSION:
                raise ValueError(f"format version {version}; this tokenthrift reads {VERSION}")
            case _Started(call, most_usd):
                self._open[call] = most_usd
            case _Ended(call, usd, answer):
                self._open.pop(call, None)
                self.spent_usd += usd
                if answer:
                    self.answers[call] = answer

    def _write(self, line: _Line) -> None:
        try:
            self._file.write(msgspec.json.encode(line) + b"\n")
            self._file.flush()
        except OSError as error:
            raise self._unwritable(error) from None
        self._take(line)

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unwritable(self, error: OSError) -> EvaluationError:
        return EvaluationError(f"cannot write {self.path}: {error.strerror}")
