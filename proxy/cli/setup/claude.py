"""`setup claude` and its undoing: each shows what it will change, asks, and then changes it."""

import asyncio
import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy.cli.doctor.setup import Variables
from proxy.cli.launch.addresses import is_gateway, shown
from proxy.cli.launch.environment import CLAUDE_CODE_DEFAULTS, INSIDE_RUN
from proxy.cli.launch.overrides import ways_past_the_gateway
from proxy.cli.setup import SetupError, files
from proxy.cli.setup.edits import Edit, Place, applied, undone, value_at
from proxy.cli.setup.gateway import Gateway, choose_gateway, comes_up, network_variables, program
from proxy.cli.setup.service import Service, find_service, service_at
from proxy.statusline import BASE_URL

_BASE_URL: Place = ("env", BASE_URL)
_STATUS_LINE: Place = ("statusLine",)
_REFRESH_SECONDS = 10
"""So that the line also follows subagents, keep-alives and outages between messages."""


class ClaudeSetup:
    """One user's settings, and what an earlier set-up did to them. Raises `SetupError`."""

    def __init__(self, say: Callable[[str], None], confirm: Callable[[], None]) -> None:
        self._say, self._confirm = say, confirm
        self._path = files.settings_path()
        self._text = files.read_settings(self._path)
        self._record = files.read_record(self._path)

    def switch_on(
        self, defaults: Mapping[str, str], given: Mapping[str, str], with_service: bool
    ) -> None:
        if os.environ.get(INSIDE_RUN):
            raise SetupError(
                f"`tokenthrift run` has replaced {BASE_URL} here. Fix: use another terminal"
            )
        earlier = self._record or files.Record(made_folder=not self._path.parent.exists())
        base_url = value_at(self._text, _BASE_URL) or os.environ.get(BASE_URL, "")
        gateway = choose_gateway(defaults, earlier.serve, given, str(base_url).strip())
        service = self._service(earlier, gateway) if with_service and gateway.flags else None
        text, edits = applied(self._text, self._values(gateway.url, earlier), earlier.edits)

        self._show_changes(text, edits)
        for note in self._notes(gateway, text):
            self._say(note)
        definition = self._show_service(service, gateway) if service else ""
        is_new_service = service is not None and definition != files.read_text(service.file)
        if text != self._text or is_new_service:
            self._ask(text)
        record = files.Record(
            edits=edits,
            serve=gateway.flags,
            service=str(service.file) if service else earlier.service,
            made_folder=earlier.made_folder,
        )
        # In this order, so that whatever is done can be undone, and no call finds nobody there.
        files.write_record(self._path, record)
        if service:
            self._start(service, definition, is_new_service)
        self._write(text)
        self._say_what_follows(gateway, service)

    def undo(self) -> None:
        if (record := self._record) is None:
            self._say(f"There is nothing to undo: `setup` has not changed {self._path}.")
            return
        text, kept = undone(self._text, record.edits)
        self._show_changes(text, record.edits)
        for edit in kept:
            self._say(f"{'.'.join(edit.path)} stays, because you have changed it since.")
        if record.service:
            self._say(f"The service {record.service} will be stopped and removed.")
        self._ask(text)
        self._write(text)
        if record.service:
            try:
                service_at(Path(record.service)).remove()
            except SetupError as error:
                self._say(f"The gateway may run until you log out: {error}")
        self._restore_record(None, record.made_folder)
        self._say("Undone. Restart Claude Code wherever it is running. The ledger is kept.")

    def _values(self, url: str, earlier: files.Record) -> dict[Place, Any]:
        values: dict[Place, Any] = {_BASE_URL: url}
        for name, value in CLAUDE_CODE_DEFAULTS.items():
            is_users = os.environ.get(name, "") not in ("", value)
            if value_at(self._text, ("env", name)) is None and not is_users:
                values["env", name] = value
        ours = [edit.after for edit in earlier.edits if edit.path == _STATUS_LINE]
        if value_at(self._text, _STATUS_LINE) in (None, *ours):
            values[_STATUS_LINE] = {
                "type": "command",
                "command": _status_command(),
                "refreshInterval": _REFRESH_SECONDS,
            }
        return values

    def _service(self, earlier: files.Record, gateway: Gateway) -> Service:
        service = find_service()
        if str(service.file) != earlier.service:
            if os.path.lexists(service.file):
                raise SetupError(
                    f"{service.file} exists, and was not made for {self._path}."
                    " Fix: add --no-service to go on using it, or remove it"
                )
            if asyncio.run(is_gateway(gateway.url)):
                self._say(f"A gateway runs at {gateway.url}. The service takes over once it stops.")
        return service

    def _show_changes(self, text: str | None, edits: list[Edit]) -> None:
        if text == self._text:
            self._say(f"{self._path} needs no change.")
            return
        verb = "created" if self._text is None else "deleted" if text is None else "changed"
        self._say(f"{self._path} will be {verb}:")
        for path in (edit.path for edit in edits if edit.after != {}):
            before, after = value_at(self._text, path), value_at(text, path)
            for sign, value in (("-", before), ("+", after)):
                if before != after and value is not None:
                    is_url = path == _BASE_URL and "://" in str(value)
                    safe = shown(str(value)) if is_url else value
                    self._say(f"  {sign} {'.'.join(path)}: {json.dumps(safe)}")

    def _notes(self, gateway: Gateway, text: str | None) -> Iterator[str]:
        if gateway.note:
            yield gateway.note
        if _status_command() != value_at(text, (*_STATUS_LINE, "command")):
            yield (
                "Your own status line stays. To add the gateway's, have it pass its input to:"
                f" {_status_command()}"
            )
        variables = Variables(os.environ, Path.home(), Path.cwd())
        for warning in ways_past_the_gateway(variables, [gateway.url], but_for=self._path):
            yield f"Warning: {warning}"

    def _show_service(self, service: Service, gateway: Gateway) -> str:
        """Returns its definition."""
        command = [*program(), *gateway.arguments]
        self._say(f"The service {service.file} runs this at each login, and whenever it stops:")
        self._say(f"  {shlex.join(command)}")
        variables = network_variables(value_at(self._text, ("env",)) or {})
        for name in [name for name, value in variables.items() if "@" in value]:
            del variables[name]
            self._say(f"Warning: {name} holds a credential, so the service does not get it.")
        if variables:
            self._say(f"  with your {', '.join(variables)}")
        passed = {f"TOKENTHRIFT{flag[1:].replace('-', '_').upper()}" for flag in gateway.flags}
        if others := sorted({n for n in os.environ if n.startswith("TOKENTHRIFT_")} - passed):
            self._say(f"Warning: the service does not get {', '.join(others)}.")
        return service.definition(command, variables)

    def _ask(self, text: str | None) -> None:
        if text != self._text:
            files.check_writable(self._path)
        self._confirm()

    def _write(self, text: str | None) -> None:
        if files.read_text(self._path) != self._text:
            raise SetupError(f"{self._path} has just changed, so it is left alone. Run this again")
        if text != self._text:
            files.write(self._path, text)

    def _start(self, service: Service, definition: str, is_changed: bool) -> None:
        before = files.read_text(service.file)
        try:
            files.write(service.file, definition)
            service.start(is_changed)
        except SetupError as error:
            with suppress(SetupError):
                if before is None:
                    service.remove()
                else:
                    files.write(service.file, before)
                    service.start(is_changed)
            record = files.read_record(self._path)
            self._restore_record(self._record, bool(record and record.made_folder))
            raise SetupError(f"{error}. {self._path} was not changed") from None

    def _restore_record(self, record: files.Record | None, made_folder: bool) -> None:
        files.write_record(self._path, record)
        if made_folder:
            with suppress(OSError):  # Only an empty one goes.
                self._path.parent.rmdir()

    def _say_what_follows(self, gateway: Gateway, service: Service | None) -> None:
        if service and not comes_up(gateway.url):
            self._say(
                "Warning: the gateway does not answer yet, and Claude Code fails until it does."
                f" See {service.log}."
            )
        elif gateway.flags and not service:
            self._say("Claude Code needs this to be running:")
            self._say(f"  {shlex.join(['tokenthrift', *gateway.arguments])}")
        self._say(
            f"Claude Code uses {gateway.url} from its next start."
            " `tokenthrift setup claude --undo` puts everything back."
        )


def _status_command() -> str:
    return shlex.join([*program(), "statusline"])
