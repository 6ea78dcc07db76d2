"""Merging several workers' Prometheus text."""

from collections.abc import Iterable

_LOWEST_STANDS = (b"tokenthrift_rules_last_load_successful", b"tokenthrift_start_time_seconds")
_OUTLIVES_ITS_WORKER = b"tokenthrift_start_time_seconds"


def summed(living: Iterable[bytes], departed: Iterable[bytes] = ()) -> bytes:
    """Adds up counters and histograms, dead workers' too, so that none ever falls.

    Gauges describe what all the workers share, so the highest is used.
    """
    headings: dict[bytes, bytes] = {}
    samples: dict[bytes, dict[bytes, float]] = {}
    for is_living, texts in ((True, living), (False, departed)):
        for family in (family for text in texts for family in (b"\n" + text).split(b"\n# HELP ")):
            if not family.strip():
                continue
            meaning, kind, *lines = family.strip().split(b"\n")
            name, is_gauge = meaning.partition(b" ")[0], kind.endswith(b" gauge")
            if is_gauge and not is_living and name != _OUTLIVES_ITS_WORKER:
                continue
            headings[name] = b"# HELP %s\n%s\n" % (meaning, kind)
            combine = sum if not is_gauge else min if name in _LOWEST_STANDS else max
            known = samples.setdefault(name, {})
            for line in lines:
                series, _, text = line.rpartition(b" ")
                value = float(text)
                known[series] = combine((known[series], value)) if series in known else value
    return b"".join(
        heading + b"".join(b"%s %r\n" % sample for sample in samples[name].items())
        for name, heading in headings.items()
    )
