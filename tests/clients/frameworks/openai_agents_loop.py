import asyncio
import json
from typing import Annotated

import openai
from agents import Agent, Runner, function_tool
from pydantic import BaseModel, Field


class Count(BaseModel):
    orders: int = Field(ge=0)


@function_tool
def orders(page: Annotated[int, Field(ge=1)]) -> str:
    """Lists a page of orders."""
    return json.dumps([{"id": n, "page": page} for n in range(30)], indent=2)


async def main():
    agent = Agent(name="Clerk", tools=[orders], output_type=Count)
    try:
        await Runner.run(agent, "Count the orders.")
    except openai.NotFoundError as error:
        print(error.body["message"])
        agent = agent.clone(model="claude-sonnet-5-6")
    streamed = Runner.run_streamed(agent, "Count the orders, please.")
    async for _ in streamed.stream_events():
        pass
    print(streamed.final_output.model_dump_json())


asyncio.run(main())
