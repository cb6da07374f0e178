// A planner and a solver on the official SDK, with nothing of rolecast in them.
// Usage: node agent.js QUESTION
import OpenAI from "openai";

const model = "gpt-5.4";
const question = process.argv[2];
const client = new OpenAI(); // reads OPENAI_BASE_URL and OPENAI_API_KEY

const planned = await client.chat.completions.create({
  model,
  messages: [{ role: "user", content: `Plan how to solve this, without solving it: ${question}` }],
});
const plan = planned.choices[0].message.content;

const stream = await client.chat.completions.create({
  model,
  messages: [{ role: "user", content: `${question}\nFollow this plan, and reply with the number alone: ${plan}` }],
  stream: true,
});
for await (const chunk of stream) {
  process.stdout.write(chunk.choices[0].delta.content ?? "");
}
