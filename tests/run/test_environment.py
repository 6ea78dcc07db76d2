import pytest

from proxy.cli.launch.environment import client_environment

GATEWAY, RUN = "http://127.0.0.1:8787", "http://127.0.0.1:50000"


@pytest.mark.parametrize(
    ("given", "base_url"),
    [
        ({"OPENAI_API_KEY": "sk-proj-1"}, None),
        ({"OPENAI_API_KEY": "sk-proj-1", "OPENAI_BASE_URL": f"{GATEWAY}/v1"}, f"{RUN}/v1"),
        ({"OPENAI_API_KEY": "sk-ant-1"}, f"{RUN}/v1"),
    ],
)
def test_openais_own_key_comes_to_the_gateway_only_if_it_was_sent_there(given, base_url):
    assert client_environment(given, RUN, [GATEWAY]).get("OPENAI_BASE_URL") == base_url
