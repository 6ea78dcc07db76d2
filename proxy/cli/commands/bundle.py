"""Replaying a bundle, for `tokenthrift replay`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console

from proxy.cli.commands.shared import user_errors
from proxy.recordings.bundles.reading import Bundle, BundleError, is_bundle, read_bundle
from proxy.recordings.bundles.reproduction import reproduce
from proxy.recordings.bundles.view import render
from proxy.reporting.display import json_text
from routing_rules.loader import RuleSet


def sole_bundle(paths: Sequence[Path]) -> Bundle | None:
    with user_errors(BundleError):
        return read_bundle(paths[0]) if len(paths) == 1 and is_bundle(paths[0]) else None


def reproduce_bundle(bundle: Bundle, as_json: bool) -> None:
    with user_errors(BundleError):
        result = asyncio.run(reproduce(bundle))
    if as_json:
        click.echo(json_text(result))
    else:
        Console().print(render(result))
    if not result.matches:
        raise click.exceptions.Exit(1)


def recorded_rules(bundle: Bundle) -> list[RuleSet]:
    """The rules in force at the bundle's start, if it recorded any."""
    return [replace(rules, name="recorded") for rules in bundle.rules.values()][:1]
