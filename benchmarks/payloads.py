"""Tokens that re-encoding takes out of recorded JSON payloads, by family.

uv run python -m benchmarks.payloads [DATA_FOLDER]
"""

import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
import toon_format

from benchmarks.data import data_argument
from benchmarks.tables import heading, row
from serializers import Policy, choose
from serializers.tokens import count_tokens, load

TARGET = 0.17


def measure(path: Path) -> Counter[str]:
    text = path.read_bytes().decode()
    before = count_tokens(text)
    compact = choose(text, Policy(format="json"))
    started = time.process_time()
    chosen = choose(text, Policy())
    microseconds = round((time.process_time() - started) * 1e6)
    is_toon = chosen is not None and chosen.format == "toon"
    if chosen:
        body = chosen.text
        decoded = toon_format.loads(body.partition("\n")[2]) if is_toon else json.loads(body)
        if decoded != json.loads(text):
            raise click.ClickException(f"{path} does not decode to the same data")
    return Counter(
        files=1,
        toon=int(is_toon),
        before=before,
        compact=compact.tokens_after if compact else before,
        chosen=chosen.tokens_after if chosen else before,
        characters=len(text),
        microseconds=microseconds,
    )


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    paths = sorted((data / "corpus" / "payloads").glob("*.json"))
    if not paths:
        raise click.ClickException(f"no payloads in {data / 'corpus' / 'payloads'}")
    load()
    families: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in paths:
        families[path.name.partition("--")[0]].update(measure(path))
    total = sum(families.values(), Counter[str]())

    heading("Tokens removed", "Family", "Files", "As TOON", "Tokens", "JSON only", "Auto")
    for name, sums in [*families.items(), ("all", total)]:
        removed = (f"{1 - sums[form] / sums['before']:.1%}" for form in ("compact", "chosen"))
        row(name, sums["files"], sums["toon"], f"{sums['before']:,}", *removed)
    print(f"\nCPU: {total['microseconds'] / total['characters']:.2f} ms per 1,000 characters")
    if 1 - total["chosen"] / total["before"] < TARGET:
        sys.exit(f"below the target of {TARGET:.0%}")


if __name__ == "__main__":
    main()
