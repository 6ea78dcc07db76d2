"""The timed run as a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.loads import OPEN_STREAMS
from benchmarks.speed.systems import TOKENTHRIFT
from benchmarks.speed.timing import CONVERSATIONS, PACED, Timings

_OURS, _OTHERS = "#0f766e", "#a8b0ba"


def draw(timings: Timings, path: Path) -> None:
    names, burst = timings.names, timings.cells[CONVERSATIONS]
    panels = {
        "CPU per request, burst (ms)": burst.cpu_ms,
        "CPU per request, paced (ms)": timings.cells[PACED].cpu_ms,
        "Added to first byte, p99 (ms)": {name: burst.added_ms(name, 99) for name in names},
        "Memory when idle (MiB)": timings.idle_mib,
        f"Memory, {OPEN_STREAMS} open streams (MiB)": timings.open_mib,
        "Start to first answer (s)": timings.start_seconds,
    }
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle("Recorded coding conversations, one core each. Shorter is better.", size=11)
    colours = [_OURS if name == TOKENTHRIFT.name else _OTHERS for name in names]
    grid = figure.subplots(2, 3, sharey=True, gridspec_kw={"hspace": 0.12})
    for axes, (title, figures) in zip(grid.flat, panels.items(), strict=True):
        bars = axes.barh(names, [figures[name] for name in names], color=colours)
        axes.bar_label(bars, fmt=lambda value: f"{value:.{int(value < 30)}f}", padding=3)
        axes.set_title(title, loc="left", size=10, weight="bold")
        axes.set(xticks=[], xmargin=0.18, ylim=(len(names) - 0.5, -0.5))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)
