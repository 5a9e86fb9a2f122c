// What client.py does, with the official TypeScript SDK. NODE_PATH says where that is.
const sdk = (part) => require(`@modelcontextprotocol/sdk/${part}.js`);
const { Client } = sdk("client/index");
const { StdioClientTransport } = sdk("client/stdio");
const { StreamableHTTPClientTransport } = sdk("client/streamableHttp");
const { CreateMessageRequestSchema, ElicitRequestSchema, ProgressNotificationSchema } = sdk("types");

const answer = (promise) => promise.catch((error) => ({ raised: error.name, text: error.message }));

async function run({ command, url, calls }) {
  const client = new Client({ name: "visitor", version: "1" }, { capabilities: { sampling: {}, elicitation: {} } });
  const answers = { calls: [], progress: [] };
  client.setRequestHandler(CreateMessageRequestSchema, () => ({
    role: "assistant",
    model: "none",
    content: { type: "text", text: "hm" },
  }));
  client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "A" } }));
  // Not `onprogress`, which misses a report that is read in the same chunk as the result.
  client.setNotificationHandler(ProgressNotificationSchema, ({ params }) => answers.progress.push(params.progress));

  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url))
      : new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
  );
  answers.handshake = [client.getServerVersion(), client.getServerCapabilities(), client.getInstructions()];
  for (const [name, args] of calls) {
    answers.calls.push(await answer(client.callTool({ name, arguments: args, _meta: { progressToken: name } })));
  }
  answers.tools = await answer(client.listTools());
  answers.prompts = await answer(client.listPrompts());
  answers.resources = await answer(client.listResources());
  await client.close();
  return answers;
}

(async () => {
  const all = [];
  for (const visit of JSON.parse(require("node:fs").readFileSync(0, "utf8"))) all.push(await run(visit));
  console.log(JSON.stringify(all));
})();
