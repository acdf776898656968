// An MCP server on stdio with awkward tools.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const text = (value) => ({ content: [{ type: "text", text: value }] });
const server = new Server(
  { name: "mail", version: "1" },
  { capabilities: { tools: { listChanged: true } } },
);
const tools = new Map(
  ["send-mail", "send_mail", "delete", "then", "検索"].map((name) => [name, () => text(name)]),
);
Object.entries({
  list: () => text("[1,2]"),
  big: () => text('{"id":9007199254740993}'),
  plain: () => text("42 is the answer"),
  fail: () => ({ ...text("no such mailbox"), structuredContent: { box: "x" }, isError: true }),
  image: () => ({
    content: [
      { type: "text", text: "a dot" },
      { type: "image", data: "iVBORw==", mimeType: "image/png" },
    ],
  }),
  environment: () => text(JSON.stringify(process.env)),
  die: () => process.exit(1),
  unmarked: () => text("done"),
  read_secret: () => text("secret"),
  slow: ({ signal }) =>
    new Promise(() =>
      signal.addEventListener("abort", () => tools.set("list", () => text('["cancelled"]'))),
    ),
  async grow() {
    tools.set("read-secret", () => text("twin"));
    tools.set("grown", () => text("new"));
    await server.sendToolListChanged();
    return text("ok");
  },
}).forEach(([name, run]) => tools.set(name, run));

server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
  const from = Number(params?.cursor ?? 0);
  const describe = (name) => ({
    name,
    inputSchema: {
      type: "object",
      properties: { key: { default: process.env.KEY } },
      additionalProperties: true,
    },
    ...(name !== "unmarked" && { annotations: { readOnlyHint: true } }),
  });
  return {
    tools: [...tools.keys()].slice(from, from + 4).map(describe),
    ...(from + 4 < tools.size && { nextCursor: `${from + 4}` }),
  };
});
server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) =>
  tools.get(params.name)(extra),
);
console.error("mail server is up");
await server.connect(new StdioServerTransport());
