"""`python -m routing_rules.classifier.train LABELS... --out FILE`"""

from pathlib import Path

import click

from routing_rules.classifier.examples import read_examples, seed_examples


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("labels", nargs=-1, required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the weights.",
)
@click.option(
    "--seed-set/--no-seed-set",
    default=True,
    show_default=True,
    help="Also learn from the example prompts that ship with tokenthrift.",
)
def main(labels: tuple[Path, ...], out: Path, seed_set: bool) -> None:
    """Train the task classifier on JSON Lines of {"prompt", "class", "group"?}."""
    try:
        from routing_rules.classifier.fitting import fit
    except ImportError:
        raise click.ClickException(
            "training needs scikit-learn: install tokenthrift with its `train` extra"
        ) from None

    try:
        examples = [example for path in labels for example in read_examples(path)]
        if not examples:
            raise ValueError(f"no labelled prompts in {', '.join(map(str, labels))}")
        if out.exists() and any(map(out.samefile, labels)):
            raise ValueError(f"{out} holds your labels: choose another --out")
        weights = fit(examples, list(seed_examples()) if seed_set else [])
    except ValueError as error:
        raise click.ClickException(str(error)) from None

    try:
        # Atomic, because a running gateway may be watching the file.
        with click.open_file(out, "wb", atomic=True) as file:
            file.write(weights.to_json())
    except OSError as error:
        raise click.ClickException(f"{out}: cannot be written: {error.strerror}") from None
    click.echo(f"Trained on {len(examples):,} labelled prompts. Wrote {out}.")


if __name__ == "__main__":
    main()
