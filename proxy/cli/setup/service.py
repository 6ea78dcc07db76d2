"""The user service that keeps the gateway running, under systemd or launchd."""

import os
import plistlib
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from proxy.cli.setup import SetupError, files

_NAME = "tokenthrift"
_COMMAND_SECONDS = 90
_SYSTEMD_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"})


class Service(ABC):
    def __init__(self, file: Path) -> None:
        self.file = file

    @property
    @abstractmethod
    def log(self) -> str:
        """Where the user finds what the gateway printed."""

    @abstractmethod
    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        """The text of the service's file."""

    @abstractmethod
    def start(self, is_changed: bool) -> None:
        """Starts it now and at each login. A running one is restarted only if it `is_changed`."""

    @abstractmethod
    def stop(self) -> None:
        """Stops it for good."""

    def remove(self) -> None:
        """The file goes even if the service cannot be stopped, so that it ends with this login."""
        try:
            self.stop()
        finally:
            files.write(self.file, None)


class Systemd(Service):
    @property
    def log(self) -> str:
        return f"`journalctl --user -u {_NAME}`"

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        program, *arguments = map(_quoted, command)
        lines = [
            "[Unit]",
            "Description=The tokenthrift gateway",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            f"ExecStart={program} {' '.join(arguments).replace('$', '$$')}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
            "Restart=always",
            "RestartSec=2",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join(lines) + "\n"

    def start(self, is_changed: bool) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.file.name)
        _run("systemctl", "--user", "restart" if is_changed else "start", self.file.name)

    def stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.file.name)

    def remove(self) -> None:
        super().remove()
        _run("systemctl", "--user", "daemon-reload")


class Launchd(Service):
    @property
    def log(self) -> str:
        return str(self.file.parents[1] / "Logs" / f"{_NAME}.log")

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> str:
        agent = {
            "Label": _NAME,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": True,
            "StandardOutPath": self.log,
            "StandardErrorPath": self.log,
        }
        return plistlib.dumps(agent).decode()

    def start(self, is_changed: bool) -> None:
        with suppress(SetupError):  # It may not be loaded.
            _run("launchctl", "list", _NAME)
            if not is_changed:
                return
            self.stop()
        _run("launchctl", "load", "-w", str(self.file))

    def stop(self) -> None:
        _run("launchctl", "unload", str(self.file))


def service_at(file: Path) -> Service:
    return Launchd(file) if file.suffix == ".plist" else Systemd(file)


def find_service() -> Service:
    """The service as this machine would run it. Raises `SetupError` if it cannot."""
    if shutil.which("launchctl"):
        return Launchd(Path.home() / "Library" / "LaunchAgents" / f"{_NAME}.plist")
    try:
        _run("systemctl", "--user", "show-environment")
    except SetupError as error:
        raise SetupError(
            f"there is no launchd or systemd user session to keep the gateway running ({error})."
            " Nothing was changed. Fix: add --no-service and run `tokenthrift serve` yourself, or"
            " use `tokenthrift run -- claude`"
        ) from None
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Systemd(folder / "systemd" / "user" / f"{_NAME}.service")


def _quoted(word: str) -> str:
    escaped = word.translate(_SYSTEMD_ESCAPES)
    return word if escaped == word and not set(word) & set(" \t';") else f'"{escaped}"'


def _run(*command: str) -> None:
    try:
        ended = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except OSError as error:
        raise SetupError(f"{command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SetupError(f"`{' '.join(command)}` did not end") from None
    if ended.returncode:
        said = " ".join(ended.stderr.split()) or f"exit status {ended.returncode}"
        raise SetupError(f"`{' '.join(command)}` failed: {said}")
