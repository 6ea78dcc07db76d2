"""The run's own port behaves as the gateway's does."""

from proxy.cli.launch.front import front_for

from tests.support.gateway import HEADERS, running
from tests.support.team import HELLO


async def test_it_gives_advice_and_checks_the_host(tmp_path):
    async with running(tmp_path) as rig, front_for(rig.url, set()) as url:

        async def status(path, **headers):
            async with rig.session.get(url + path, headers=HEADERS | headers) as response:
                return response.status

        conversation = (await rig.post(HELLO)).headers["x-tokenthrift-conversation"]
        assert await status(f"/tokenthrift/advice/{conversation}") == 200
        assert await status("/v1/models") == 200
        assert await status("/v1/models", host="rebound.example") == 403
