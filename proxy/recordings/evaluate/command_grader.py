"""Grading an answer with the user's own command."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE

import msgspec

from proxy.evaluation.answers import Answer
from proxy.recordings.evaluate import EvaluationError

_SECONDS = 300
_ERROR_BYTES_SHOWN = 300


class CommandGrader:
    """Runs one command at a time, since it may well use fixed files or ports."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._turn = asyncio.Lock()

    async def is_good(self, request: bytes, expected: str | None, answer: Answer) -> bool:
        """Raises `EvaluationError` unless the command exits with 0 for good or 1 for bad."""
        if not answer.is_complete:
            return False
        given = {
            "request": msgspec.Raw(request),
            "expected": expected,
            "answer": answer.text,
            "tool_calls": [{"name": c.name, "input": msgspec.Raw(c.input)} for c in answer.calls],
        }
        async with self._turn:
            process = await asyncio.create_subprocess_shell(
                self._command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE
            )
            try:
                async with asyncio.timeout(_SECONDS):
                    _, errors = await process.communicate(msgspec.json.encode(given) + b"\n")
            except TimeoutError:
                raise EvaluationError(f"the grading command ran for over {_SECONDS} s") from None
            finally:
                if process.returncode is None:
                    process.kill()
        if process.returncode not in (0, 1):
            said = errors[-_ERROR_BYTES_SHOWN:].decode(errors="replace").strip()
            raise EvaluationError(
                f"the grading command exited with {process.returncode}, where 0 means a good"
                f" answer and 1 a bad one. {said}".strip()
            )
        return process.returncode == 0
