import pytest

from proxy.simulator import Simulator
from tests.dialects.harness import Chat, Responses, edge_over


@pytest.fixture
def simulator():
    return Simulator()


@pytest.fixture
def edge(simulator):
    return edge_over(simulator)


@pytest.fixture(params=[Chat, Responses], ids=["chat", "responses"])
def dialect(request):
    return request.param
