"""The whole product on loopback: a made-up workload, a simulator and a gateway.

steps = workload(end=time.time())
async with staged(data_dir, clock=DemoClock(steps[0].at)) as stage:
    await stage.play(steps)
"""

from proxy.cli.demo.player import DemoError
from proxy.cli.demo.script import Step
from proxy.cli.demo.stage import DemoClock, Stage, cost_without_gateway, staged
from proxy.cli.demo.workload import workload

__all__ = ["DemoClock", "DemoError", "Stage", "Step", "cost_without_gateway", "staged", "workload"]
