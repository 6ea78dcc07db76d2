"""The commands that read captures, run beside a rig."""

import asyncio
import json

from click.testing import CliRunner

from proxy.cli import main


async def cli(*arguments, env=None):
    """In a thread, so that the rig goes on serving."""
    arguments = list(map(str, arguments))
    return await asyncio.to_thread(
        CliRunner().invoke, main, arguments, env=env, catch_exceptions=False
    )


async def on(rig, command, *arguments, env=None):
    return await cli(command, "--data-dir", rig.data_dir, *arguments, env=env)


async def exported(rig, name):
    path = rig.folder / "bundle.jsonl"
    result = await on(rig, "export", name, "-o", path)
    assert result.exit_code == 0, result.output
    return path


async def verdict(path):
    result = await cli("replay", path, "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == (0 if found["matches"] else 1)
    return found
