"""The import paths of earlier releases, which keep working."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "access": "server.access",
    "budgets": "server.budgets",
    "budgets.ticket": "server.budgets.enforcer",
    "bundles": "recordings.bundles",
    "bundles.reading": "recordings.bundles.files",
    "capture": "recordings.capture",
    "capture.replies": "replies",
    "cli.doctor.bench": "cli.doctor.live_client",
    "cli.launch.front": "cli.launch.run_proxy",
    "cli.report": "cli.commands.report",
    "cli.serve": "cli.commands.serve",
    "demo": "cli.demo",
    "dialects": "server.dialects",
    "doctor": "cli.doctor",
    "doctor.bench": "cli.doctor.live_client",
    "doctor.client": "cli.doctor.setup",
    "doctor.installation": "cli.doctor.setup",
    "gateway.bookkeeper": "gateway.ledger_writer",
    "gateway.exchange": "gateway.handler",
    "gateway.overloads": "gateway.overload_tracker",
    "handoff": "recordings.handoff",
    "handoff.markdown": "recordings.handoff.document",
    "launch": "cli.launch",
    "launch.front": "cli.launch.run_proxy",
    "ledger.books": "ledger.totals",
    "metrics": "reporting.metrics",
    "page": "reporting.page",
    "planning.guard": "planning.circuit_breaker",
    "planning.habits": "planning.traffic_stats",
    "planning.trail": "planning.context_history",
    "prompt.oddities": "prompt.irregular_json",
    "recordings.capture.replies": "replies",
    "replay": "recordings.replay",
    "replay.bodies": "recordings.replay.sending",
    "reports": "reporting",
    "reports.context": "reporting.report",
    "server.summed_series": "server.workers",
    "storage.opening": "storage.store",
    "storage.patience": "storage.retrying",
    "upstream.eventstream": "upstream.bedrock",
    "upstream.fallback": "upstream.dispatch",
}
"""Under `proxy`. A package's entry covers the modules in it."""

RENAMED = {
    "cli.doctor.bench": {"Bench": "LiveClient"},
    "cli.launch.front": {"front_for": "run_proxy_for"},
    "demo": {"Stage": "DemoSetup", "Step": "DemoRequest", "staged": "running_demo"},
    "doctor.bench": {"Bench": "LiveClient"},
    "gateway.overloads": {"REST_SECONDS": "COOLDOWN_SECONDS"},
    "launch.front": {"front_for": "run_proxy_for"},
    "planning.guard": {
        "LOSS_REST_SECONDS": "LOSS_COOLDOWN_SECONDS",
        "REFUSAL_REST_SECONDS": "REFUSAL_COOLDOWN_SECONDS",
    },
}
"""By a moved module's old path: each old name in it, and the new one."""


class AliasImporter:
    """A finder and loader that answers an old path with the very module at the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_path(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        old_path = placeholder.__name__
        sys.modules[old_path] = module = importlib.import_module(_new_path(old_path))
        for old, new in RENAMED.get(old_path.removeprefix("proxy."), {}).items():
            setattr(module, old, getattr(module, new))


def _new_path(name: str) -> str:
    top, *parts = name.split(".")
    for length in range(len(parts) if top == "proxy" else 0, 0, -1):
        if moved := MOVED.get(".".join(parts[:length])):
            return ".".join([top, moved, *parts[length:]])
    return ""
