"""The timed run as Markdown tables."""

from benchmarks.speed.loads import CONCURRENCY, OPEN_STREAMS
from benchmarks.speed.targets import targets
from benchmarks.speed.timing import Timings
from benchmarks.tables import heading, row

_ENOUGH_FOR_P99 = 100


def print_tables(timings: Timings) -> None:
    names = timings.names
    heading("CPU per request, ms", "Workload", "Requests", "Mean KB", *names)
    for workload, cell in timings.cells.items():
        cpu = (f"{cell.cpu_ms[name]:.1f}" for name in names)
        row(workload, cell.requests, f"{cell.mean_bytes / 1000:,.0f}", *cpu)

    heading("Added time to first byte, ms", "Workload", *names)
    for workload, cell in timings.cells.items():
        if cell.first_bytes:
            for percentile in (50, 99) if cell.requests >= _ENOUGH_FOR_P99 else (50,):
                added = (f"{cell.added_ms(name, percentile):.1f}" for name in names)
                row(f"{workload}, p{percentile}", *added)

    heading("Footprint and capacity", "Measure", *names)
    for measure, figures, digits in (
        ("Start to first answer, s", timings.start_seconds, 2),
        ("Memory when idle, MiB", timings.idle_mib, 0),
        (f"Memory with {OPEN_STREAMS} open streams, MiB", timings.open_mib, 0),
        ("Memory after all workloads, MiB", timings.final_mib, 0),
        ("Longest collector pause, ms", timings.longest_pause_ms, 1),
    ):
        row(measure, *(f"{figures[name]:.{digits}f}" for name in names))
    for size, rates in timings.throughput.items():
        row(f"Requests a second, {size}", *(f"{rates[name].per_second:.0f}" for name in names))

    columns = "Workers", "Requests a second", "Cores: gateway", "Cores: client and upstream"
    heading(f"Workers, with {CONCURRENCY} requests of 200 KB at a time", *columns)
    for workers, rate in timings.scaling.items():
        row(workers, f"{rate.per_second:.0f}", f"{rate.system_cores:.2f}", f"{rate.load_cores:.2f}")

    heading("Targets", "Measure", "Target", "Measured", "Verdict")
    for target in targets(timings):
        limit = f"{'at least' if target.is_floor else 'at most'} {round(target.limit, 2):g}"
        row(target.measure, limit, f"{target.figure:.2f}", "met" if target.is_met else "**missed**")
