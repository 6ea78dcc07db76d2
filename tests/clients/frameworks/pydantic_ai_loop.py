import json
from typing import Annotated

from pydantic import Field
from pydantic_ai import Agent


def orders(page: Annotated[int, Field(ge=1)]) -> str:
    """Lists a page of orders."""
    return json.dumps([{"id": n, "page": page} for n in range(30)], indent=2)


for provider in ("anthropic", "openai-chat", "openai-responses"):
    agent = Agent(f"{provider}:claude-sonnet-5-6", tools=[orders])
    print(agent.run_sync(f"Count the orders, for {provider}.").output)
