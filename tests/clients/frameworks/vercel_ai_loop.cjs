const { createAnthropic } = require("@ai-sdk/anthropic");
const { openai } = require("@ai-sdk/openai");
const { generateText, stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

const MODEL = "claude-sonnet-5-6";
// This SDK's base URL for Anthropic includes the version.
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const orders = tool({
  description: "Lists a page of orders.",
  inputSchema: z.object({ page: z.number().int().min(1) }),
  execute: async ({ page }) => Array.from({ length: 30 }, (_, id) => ({ id, page })),
});
const loop = { prompt: "Count the orders.", tools: { orders }, stopWhen: stepCountIs(5) };

async function main() {
  await generateText({ ...loop, model: openai(MODEL) }).catch((error) => console.log(error.message));
  const providerOptions = { openai: { store: false } };
  console.log(await streamText({ ...loop, model: openai(MODEL), providerOptions }).text);
  console.log(await streamText({ ...loop, model: openai.chat(MODEL) }).text);
  console.log(await streamText({ ...loop, model: anthropic(MODEL) }).text);
}

main();
