"""`tokenthrift doctor`"""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from proxy.cli.commands import serve
from proxy.cli.commands.options import ledger_options, rules_option, upstream_option
from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.cli.doctor import Checked
    from routing_rules.loader import RuleSet

_COLOURS = {"ok": "green", "warning": "yellow", "unknown": "yellow", "problem": "red"}
_MOST_USD = 5.0


@click.command("doctor", params=[p for p in serve.command.params if p.name in ("host", "port")])
@upstream_option
@rules_option
@ledger_options
@click.option("--live", is_flag=True, help="Also test the upstream, for a few cents of your key.")
@click.option("--slow", is_flag=True, help="With --live, wait 10 minutes to test a keep-alive.")
@click.option(
    "--max-usd",
    type=float,
    default=0.08,
    show_default=True,
    help="The most that --live may spend.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@click.pass_context
def command(
    context: click.Context,
    host: str,
    port: int,
    upstream: str,
    rules_source: str,
    data_dir: Path,
    database: str,
    live: bool,
    slow: bool,
    max_usd: float,
    yes: bool,
) -> None:
    """Check the set-up, and say how to fix what is wrong.

    It spends nothing without --live. The exit status is 1 if it finds a problem.
    """
    from proxy.cli.doctor import Finding
    from proxy.cli.doctor.setup import setup_findings
    from proxy.cli.launch.addresses import url_of
    from proxy.reporting.display import counted
    from routing_rules.loader import RulesError, load_rules

    if slow and not live:
        raise click.UsageError("--slow needs --live")
    if not 0 < max_usd <= _MOST_USD:
        raise click.BadParameter(
            f"give a sum above 0 and up to {_MOST_USD:g}", None, None, "--max-usd"
        )
    seen: list[Checked] = []
    try:
        ruleset = load_rules(rules_source)
    except RulesError as error:
        ruleset = None
        _show(("rules", Finding("problem", str(error))), seen)
    gateway_url = url_of(host, port)
    asyncio.run(_show_all(setup_findings(ruleset, data_dir, database, gateway_url, upstream), seen))

    if live:
        if ruleset is None or any((t, f.level) == ("upstream", "problem") for t, f in seen):
            raise click.ClickException("--live needs usable rules and an upstream. See above")
        if context.get_parameter_source("upstream") == ParameterSource.DEFAULT:
            _require_key_is_for(upstream, gateway_url)
        credential = _credential()
        wait = ", and take 10 minutes" if slow else ""
        click.echo(f"\nThe live tests spend at most ${max_usd:g} at {upstream}{wait}.")
        if not yes:
            click.confirm("Go on?", abort=True)
        asyncio.run(_test_live(ruleset, upstream, credential, max_usd, slow, seen))

    levels = Counter(finding.level for _, finding in seen)
    unsettled = f", {levels['unknown']} not settled" if levels["unknown"] else ""
    problems, warnings = (counted(levels[level], level) for level in ("problem", "warning"))
    click.echo(f"\n{problems}, {warnings}{unsettled}.")
    context.exit(1 if levels["problem"] else 0)


async def _test_live(
    ruleset: "RuleSet",
    upstream: str,
    credential: tuple[str, str],
    max_usd: float,
    slow: bool,
    seen: list["Checked"],
) -> None:
    from proxy.cli.doctor.live import live_findings
    from proxy.cli.doctor.live_client import LiveClient
    from proxy.reporting.display import counted, dollars
    from proxy.upstream.relay import HttpUpstream

    async with aclosing(HttpUpstream(upstream)) as provider:
        client = LiveClient(provider, credential, ruleset, max_usd)
        try:
            await _show_all(live_findings(client, slow=slow), seen)
        finally:
            spent = f"Spent {dollars(client.spent_usd)} in {counted(client.calls, 'call')}"
            if round(client.unaccounted_usd, 9):
                spent += f", and up to {dollars(client.unaccounted_usd)} in one with no usage"
            click.echo(f"{spent}. The ledger does not hold this.")


def _require_key_is_for(upstream: str, gateway_url: str) -> None:
    from proxy.cli.launch.addresses import endpoint, shown
    from proxy.cli.launch.environment import BASE_URL

    base = os.environ.get(BASE_URL, "").strip()
    if base and endpoint(base) not in (endpoint(upstream), endpoint(gateway_url)):
        raise click.ClickException(
            f"{BASE_URL} is {shown(base)}, so your key may not be meant for {upstream}."
            " Fix: name the one to test with --upstream"
        )


def _credential() -> tuple[str, str]:
    from proxy.server.access.keyring import PREFIX

    for name, header, prefix in (
        ("ANTHROPIC_API_KEY", "x-api-key", ""),
        ("ANTHROPIC_AUTH_TOKEN", "authorization", "Bearer "),
    ):
        if not (key := os.environ.get(name, "").strip()):
            continue
        if not (key.isascii() and key.isprintable()) or " " in key:
            raise click.ClickException(f"{name} has characters that no key has. Fix: copy it again")
        if key.startswith("sk-ant-oat"):
            raise click.ClickException(f"{name} is a subscription's token. Fix: use an API key")
        if key.startswith(PREFIX):
            problem = f"{name} is a key that a gateway issued, which must not go to the provider"
            raise click.ClickException(
                f"{problem}. Fix: set it to the provider's key for this test"
            )
        return header, prefix + key
    raise click.ClickException("--live needs a key. Fix: set ANTHROPIC_API_KEY")


async def _show_all(findings: AsyncIterator["Checked"], seen: list["Checked"]) -> None:
    async for checked in findings:
        _show(checked, seen)


def _show(checked: "Checked", seen: list["Checked"]) -> None:
    seen.append(checked)
    topic, finding = checked
    level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
    click.echo(f"{level} {click.style(printable(topic), bold=True)}: {printable(finding.text)}")
    if finding.fix:
        click.echo(f"{'':8} Fix: {printable(finding.fix)}")
