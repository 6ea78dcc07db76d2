"""Nodes share one loss limit."""

from tests.support.gateway import until
from tests.support.losing_traffic import easy_then_hard, traffic


def is_merging(node):
    tenants = node.server.gateway.housekeeping._tenants
    return tenants.merge_is_urgent.is_set() or tenants._merging.locked()


async def test_what_one_node_has_lost_another_may_not_lose_again(start, url):
    nodes = await start(url, count=3)
    for number in range(18):
        await traffic([(easy_then_hard, 9000)], 0, number)(nodes[number % 3])
        nodes[0].clock.now += 500
        await until(lambda: not any(map(is_merging, nodes)))
    lost = sum(record.actual_usd - record.baseline_usd for record in nodes[0].records)
    conversation = nodes[0].total("baseline_usd") / 18
    # The allowance and the share, and one bet for each other node. Alone, each would lose 2.
    assert 1.5 < lost / conversation < 2 + 18 * 0.015 + 2 * 0.35
