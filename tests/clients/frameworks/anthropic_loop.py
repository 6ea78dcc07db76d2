import json

import anthropic


@anthropic.beta_tool
def orders(page: int) -> str:
    """Lists a page of orders."""
    return json.dumps([{"id": n, "page": page} for n in range(30)], indent=2)


runner = anthropic.Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-5-6",
    max_tokens=4096,
    tools=[orders],
    messages=[{"role": "user", "content": "Count the orders."}],
)
print(runner.until_done().content[-1].text)
