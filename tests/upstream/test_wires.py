"""The stand-ins for the clouds are only worth something if Anthropic's own clients accept them."""

from anthropic import AsyncAnthropicBedrock, AsyncAnthropicVertex

from tests.support.gateway import OPUS
from tests.support.sandbox import sandboxed
from tests.upstream.wires import SECRETS, ask


@sandboxed
async def test_anthropics_cloud_clients_work_against_them(rig):
    bedrock = AsyncAnthropicBedrock(
        base_url=rig.bedrock.url,
        aws_region="us-east-1",
        aws_access_key=SECRETS["TEST_AWS_ID"],
        aws_secret_key=SECRETS["TEST_AWS_SECRET"],
    )
    vertex = AsyncAnthropicVertex(
        base_url=f"{rig.vertex.url}/v1",
        region="global",
        project_id="acme",
        access_token=SECRETS["TEST_VERTEX_TOKEN"],
    )
    for client, model in ((bedrock, "anthropic.claude-opus-5-5"), (vertex, OPUS)):
        async with client, client.messages.stream(**ask(model)) as stream:
            streamed = await stream.get_final_message()
            whole = await client.messages.create(**ask(model))
            count = await client.messages.count_tokens(model=model, messages=ask(model)["messages"])
        assert streamed.content[0].text == whole.content[0].text
        assert count.input_tokens == whole.usage.input_tokens
