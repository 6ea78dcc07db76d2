"""What in Claude Code's own settings takes it past the address that it is given."""

from collections.abc import Collection, Iterator
from pathlib import Path

from proxy.cli.doctor.setup import Variables
from proxy.cli.launch.addresses import endpoint, shown
from proxy.statusline import BASE_URL, OTHER_PROVIDERS


def ways_past_the_gateway(
    variables: Variables, gateways: Collection[str], but_for: Path | None = None
) -> Iterator[str]:
    """A sentence for each. `but_for` is a file whose base URL is about to be replaced."""
    for name in OTHER_PROVIDERS:
        if (provider := variables[name]).is_on:
            yield (
                f"{name}{provider.place} sends Claude Code past the gateway, so nothing is saved"
                " or recorded. Fix: unset it, and name that provider in the gateway's rules."
            )
    base = variables[BASE_URL]
    if base.file not in (None, but_for) and endpoint(base.value) not in map(endpoint, gateways):
        yield (
            f"{BASE_URL}{base.place} is {shown(base.value)}, which sends Claude Code past this"
            " gateway. Fix: remove it there, and give it as --upstream."
        )
