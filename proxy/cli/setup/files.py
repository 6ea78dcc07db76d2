"""Claude Code's settings file, and the record beside it from which a set-up is undone."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from proxy.cli.setup import SetupError, json_text
from proxy.cli.setup.edits import Edit, value_at

_RECORD_NAME = "tokenthrift-setup.json"
_MAX_BYTES = 4 * 2**20
_REPAIR = "Fix: repair the file, and run this again"


class Record(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    edits: list[Edit] = []
    serve: dict[str, str] = {}
    """The gateway's flags, with their values."""
    service: str = ""
    """The service's file, if one was installed."""
    made_folder: bool = False


def settings_path() -> Path:
    folder = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return Path(folder).expanduser().absolute() / "settings.json"


def read_settings(path: Path) -> str | None:
    """The text with its byte order mark and line ends, once it is known to be fit to edit."""
    text = read_text(path)
    try:
        if text and text.lstrip("\ufeff \t\r\n"):
            json_text.value_of(text)
            _check_objects(path, text)
    except json.JSONDecodeError as error:
        raise SetupError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not JSON ({error.msg})."
            f" JSON has no comments and no trailing commas. {_REPAIR}"
        ) from None
    except RecursionError:
        raise SetupError(f"{path} is nested too deeply. {_REPAIR}") from None
    return text


def check_writable(path: Path) -> None:
    target = Path(os.path.realpath(path))
    folder = next(filter(Path.exists, target.parents))
    for each in filter(Path.exists, (target, folder)):
        if not os.access(each, os.W_OK):
            raise SetupError(f"{each} is read-only. Fix: make it writable, and run this again")


def read_record(settings: Path) -> Record | None:
    path = settings.with_name(_RECORD_NAME)
    text = read_text(path)
    try:
        return None if text is None else msgspec.json.decode(text, type=Record)
    except ValueError as error:
        raise SetupError(
            f"{path} is damaged, or from a newer tokenthrift ({error})."
            f" Fix: upgrade, or delete it and take the gateway out of {settings} by hand"
        ) from None


def write_record(settings: Path, record: Record | None) -> None:
    text = msgspec.json.format(msgspec.json.encode(record)).decode() + "\n" if record else None
    write(settings.with_name(_RECORD_NAME), text)


def write(path: Path, text: str | None) -> None:
    """Replaces a file in one step, or deletes it. A link stays a link, and the mode is kept."""
    target = Path(os.path.realpath(path))
    with _naming("write", path):
        if text is None:
            target.unlink(missing_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".part", ".", target.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(descriptor)
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            Path(partial).replace(target)
        finally:
            Path(partial).unlink(missing_ok=True)


def read_text(path: Path) -> str | None:
    with _naming("read", path), suppress(FileNotFoundError):
        if path.stat().st_size > _MAX_BYTES or not path.is_file():
            raise SetupError(f"{path} is not a file of at most {_MAX_BYTES // 2**20} MB")
        try:
            return path.read_bytes().decode()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise SetupError(f"{path}, line {line}: not UTF-8. Fix: save it as UTF-8") from None
    return None


def _check_objects(path: Path, text: str) -> None:
    for place, name, kinds in (((), "the settings", dict), (("env",), "`env`", dict | None)):
        if (span := json_text.span_of(text, place)) and not isinstance(
            value_at(text, place), kinds
        ):
            line = text.count("\n", 0, span[0]) + 1
            raise SetupError(f"{path}, line {line}: {name} must be a JSON object. {_REPAIR}")


@contextmanager
def _naming(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot {action} {path}: {error.strerror}") from None
