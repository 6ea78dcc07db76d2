"""`tokenthrift statusline`"""

import click


@click.command()
def command() -> None:
    """Print a status line for Claude Code.

    It shows the model that answered and why, the session's cost and saving, and how full the
    context is. It reads Claude Code's JSON on standard input, and asks the gateway at
    ANTHROPIC_BASE_URL. `tokenthrift setup claude` switches it on.
    """
    from proxy.statusline import print_status

    print_status()
