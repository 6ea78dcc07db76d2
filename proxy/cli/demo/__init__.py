"""The whole product on loopback: a made-up workload, a simulator and a gateway.

steps = workload(end=time.time())
async with running_demo(data_dir, clock=DemoClock(steps[0].at)) as demo:
    await demo.play(steps)
"""

from proxy.cli.demo.environment import (
    DemoClock,
    DemoError,
    DemoSetup,
    cost_without_gateway,
    running_demo,
)
from proxy.cli.demo.script import DemoRequest
from proxy.cli.demo.workload import workload

__all__ = [
    "DemoClock",
    "DemoError",
    "DemoRequest",
    "DemoSetup",
    "cost_without_gateway",
    "running_demo",
    "workload",
]

staged = running_demo  # Its name in the first release.
