import pytest

from tests.support.gateway import running


@pytest.fixture
async def rig(tmp_path):
    async with running(tmp_path) as rig:
        await rig.restart("balanced", capture=True)
        yield rig
