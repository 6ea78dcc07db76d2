"""The program's entry point."""

import sys


def main() -> None:
    # Claude Code runs this one after every message, and click takes longer to import than it.
    if sys.argv[1:] == ["statusline"]:
        from proxy.statusline import print_status

        print_status()
    else:
        from proxy import cli

        cli.main(prog_name="tokenthrift")


if __name__ == "__main__":
    main()
