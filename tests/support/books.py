"""The ledger as the command line shows it."""

import asyncio
import json

from click.testing import CliRunner

from proxy.cli import main


async def command(*arguments, data_dir, url=""):
    arguments = [*arguments, "--data-dir", str(data_dir), "--database", url]
    return await asyncio.to_thread(CliRunner().invoke, main, arguments)


async def report(data_dir, url=""):
    result = await command("report", "--json", data_dir=data_dir, url=url)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


async def report_when(condition, data_dir, url=""):
    async with asyncio.timeout(30):
        while not condition(figures := await report(data_dir, url)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return figures
