import sys

import pytest

from benchmarks import faults


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
async def test_a_small_fault_run_loses_nothing(tmp_path, postgres):
    postgres.start()
    figures = await faults.run(
        tmp_path, postgres, conversations=12, turns=8, outage=0.5, hangs=False
    )
    assert {name: figures[name] for name in faults.MUST_BE_ZERO if figures[name]} == {}
    assert figures["requests answered"] == 12 * 8
    assert figures["histories refused when sent direct (control)"] == 12
