// An agent as a command: the question comes on standard input, and the answer is printed.
import { readFileSync } from "node:fs";

const parameters = { type: "object", properties: { query: { type: "string" } } };
const tools = [{ type: "function", function: { name: "search", description: "Searches.", parameters } }];
const { messages } = JSON.parse(readFileSync(0, "utf8"));

for (;;) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "any", messages, tools }),
  });
  const reply = (await response.json()).choices[0].message;
  if (!reply.tool_calls) {
    console.log(reply.content);
    break;
  }
  // The hit ends in half an emoji, as after a careless slice.
  const results = reply.tool_calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: "A hit about it 😀".slice(0, -1) }));
  messages.push(reply, ...results);
}
