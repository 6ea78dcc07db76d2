import json
from typing import Annotated

from langchain.agents import create_agent
from pydantic import Field


def orders(page: Annotated[int, Field(ge=1)]) -> str:
    """Lists a page of orders."""
    return json.dumps([{"id": n, "page": page} for n in range(30)], indent=2)


for provider in ("anthropic", "openai"):
    graph = create_agent(f"{provider}:claude-sonnet-5-6", tools=[orders])
    state = graph.invoke({"messages": [("user", f"Count the orders, for {provider}.")]})
    print(state["messages"][-1].text)
