import pytest

from tests.upstream.wires import SECRETS, with_providers


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    async with with_providers(tmp_path) as rig:
        yield rig
