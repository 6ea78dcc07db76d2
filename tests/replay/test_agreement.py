from benchmarks.agreement import TARGET, agreement, compare
from proxy.recordings.replay.reading import read_recordings
from tests.support.outside import shared_data


async def test_the_simulator_hits_and_misses_where_the_provider_did():
    sample = read_recordings([shared_data("corpus/timing/claude-code-entire-cli.jsonl.gz")])

    comparisons = await compare(sample.recordings[::8])

    assert len(comparisons) > 1000
    assert agreement(comparisons) >= TARGET
    # Nearly every request is a hit, so a cache that never expired would pass the line above.
    assert agreement([each for each in comparisons if not (each.recorded_hit or each.first)]) > 0.5
