// What a client and a model are told: the tools, docs, skills, declarations and direct tools.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { cli, connect, execute, folder, like, root, write } from "./support/runcell.mjs";
import { body, httpServer, openapi, operation, parameter } from "./support/servers.mjs";

const api = await httpServer(({ path }) =>
  path === "/many" ? Array.from({ length: 500 }, (_, i) => i) : undefined,
);
const pet = { type: "object", required: ["name"], properties: { name: { type: "string" } } };
const returning = (schema) => ({
  responses: { 200: { content: { "application/json": { schema } } } },
});
const id = parameter("id", "path", { type: "integer" });
const spec = `${folder({
  "zoo.json": openapi(api.origin, {
    "/pets": {
      get: operation("pets/list", [], {
        summary: "List the pets",
        ...returning({ type: "array", items: pet }),
      }),
      post: operation("pets/create", [], { summary: "Add a pet", ...body(pet) }),
    },
    "/pets/{id}": { delete: operation("pets/delete", [id], { summary: "Remove a pet" }) },
    "/many": { get: operation(`long${"Name".repeat(20)}`) },
    ...Object.fromEntries(
      Array.from({ length: 200 }, (_, i) => [
        `/cages/${i}`,
        { get: operation(`cages/get${i}`, [], { summary: "Get one cage" }) },
      ]),
    ),
  }),
})}/zoo.json`;
const zoo = ["--api", `zoo=${spec}`, "--allow-writes"];
const tsc = (cwd, ...files) =>
  execute(
    `${root}/node_modules/.bin/tsc`,
    ["--strict", "--noEmit", "--target", "es2022", ...files],
    { cwd },
  );

test("the list of tools is small, plain, and the same with any source", async () => {
  const [{ tools }, other] = [await connect(["--allow-writes"]), await connect(zoo)];
  assert.deepEqual(other.tools, tools);
  assert.ok(JSON.stringify({ tools }).length < 12 * 1024);
  for (const { description, inputSchema, outputSchema, annotations } of tools) {
    assert.ok(
      description.length < 2048 &&
        [inputSchema, outputSchema].every(
          (schema) => schema.type === "object" && !schema.oneOf && !schema.anyOf,
        ),
    );
    assert.equal(/^(WRITE OPERATION|DESTRUCTIVE):/.test(description), !annotations.readOnlyHint);
  }
  like(other.client.getInstructions(), (text) => text.includes("zoo") && text.length < 2048);
});

test("docs has an index, sections, search and pages", async () => {
  const { call } = await connect(zoo);
  like(await call("docs", {}), { topic: "index", text: /r\.paginate.*`zoo` \| 204/s });
  like(await call("docs", { search: "delete pets" }), {
    matches: { 0: "zoo.pets.delete" },
    text: /r\.zoo\.pets\.delete\(args: \{ id: number \}, options: \{ confirm: true \}\)/,
  });
  like(await call("docs", { search: "cage" }), { matches: { length: 8 } });
  like(await call("docs", { topic: "zoo" }), { text: /`zoo\.cages`: 200 operations/ });
  like(await call("docs", { topic: "zoo.pet" }), {
    error: { code: "UNKNOWN_TOPIC", message: /Topics: index, sdk, run/ },
  });
  const { ref, shown, total, has_more } = await call("docs", { topic: "sdk" });
  assert.ok(has_more && shown < total);
  like(await call("expand_result", { ref, offset: shown }), { path: "$lines", total, shown: 100 });
  like(await cli(["docs", "--search", "add pet", ...zoo]), {
    status: 0,
    stdout: /^### zoo\.pets\.create/,
  });
});

const get = (id, summary, parameters = [], rest = {}) => ({
  get: operation(id, parameters, { summary, ...rest }),
});
const inPath = (name) => parameter(name, "path", { type: "string" }, { required: true });
const withPaths = (paths) =>
  connect(["--api", `a=${folder({ "a.json": openapi("http://127.0.0.1:9", paths) })}/a.json`]);

test("a search knows other words for a thing, and brings the operation that supplies an id", async () => {
  const { call } = await withPaths({
    "/birds/{bird_id}/images": get("images", "Get images", [inPath("bird_id")]),
    "/birds": get("index", "Browse the aviary"),
    "/search/birds": get("lookUp", "Look one up"),
    "/users/{user_id}/sightings": get("sightings", "Sightings", [inPath("user_id")]),
    "/me": get("self", "Own account"),
  });
  const cases = [
    ["a photo", "a.images", /`a\.index` supplies its `bird_id`/],
    ["a photo of the Snowy Owl", "a.images", /`a\.lookUp` supplies its `bird_id`/],
    ["sightings", "a.sightings", /`a\.self` supplies its `user_id`/],
  ];
  for (const [search, best, says] of cases) {
    const { matches, text } = await call("docs", { search });
    like({ best: matches[0], text }, { best, text: says });
    assert.deepEqual(
      [...text.matchAll(/^### (.*)/gm)].map(([, path]) => path),
      matches,
    );
    assert.ok(matches.includes(/`(.*)` supplies/.exec(text)[1]));
  }
});

test("a large type is shortened by its structure, and the rest is a topic away", async () => {
  const described = { type: "string", description: "It is said at length. ".repeat(20) };
  const many = (name) =>
    Object.fromEntries(Array.from({ length: 150 }, (_, at) => [`${name}${at}_url`, described]));
  const kinds = { enum: Array.from({ length: 900 }, (_, at) => `kind${at}`) };
  const item = { properties: { ...many("link"), status: kinds, id: { type: "integer" } } };
  const schema = { properties: { items: { type: "array", items: item } } };
  const parameters = Object.keys(many("filter")).map((name) => parameter(name, "query", described));
  parameters.push(parameter("needed", "query", described, { required: true }));
  const responses = { 200: { content: { "application/json": { schema } } } };
  const { call } = await withPaths({ "/": get("wide", "Wide", parameters, { responses }) });
  for (const [input, most] of [
    [{ search: "wide" }, 1500],
    [{ topic: "a.wide" }, 4200],
  ]) {
    const { text } = await call("docs", input);
    assert.ok(text.length < most, `${text.length} bytes`);
    assert.match(
      text,
      /needed: string.*Promise<\{ items\?: .*status\?: "kind0".*id\?: number; \/\* \+\d+ more \*\/ \}\)\[\] \}>\n/s,
    );
    assert.doesNotMatch(text, /…/);
  }
  like(await call("docs", { topic: "a.wide" }), { text: /The topic `a\.wide#full` has all/ });
  like(await call("docs", { topic: "a.wide#full" }), { has_more: true, text: /filter0_url/ });
});

test("skills come from the binary and from folders", async () => {
  const home = folder({
    "skills/refund/SKILL.md":
      "---\r\nname: refunds\r\ndescription: Give money back\r\n---\r\n# Steps\r\n",
  });
  const { value, call } = await connect([], { home, config: '[skills]\npaths = ["skills"]' });
  like(await value("(await r.skills.list()).skills.at(-1)"), {
    name: "refunds",
    description: "Give money back",
  });
  like(await value("r.skills.load('refunds')"), { text: "# Steps" });
  like(await call("docs", { topic: "explore-an-api" }), { text: /^# Explore an API/ });
  like(await call("docs", { search: "money" }), { matches: ["refunds"] });
});

test("the declarations accept right calls and refuse wrong ones", async () => {
  const cwd = folder({
    "r.d.ts": (await cli(["types", ...zoo])).stdout,
    "use.ts": `export async function use() {
      for await (const pet of r.paginate(r.zoo.pets.list)) pet.name.toUpperCase();
      (await r.zoo.pets.list({}, { response: true })).body[0].name.length;
      await r.zoo.pets.delete({ id: 1 }, { confirm: true });
      // @ts-expect-error
      await r.zoo.pets.delete({ id: 1 });
      // @ts-expect-error
      await r.zoo.pets.create({ body: { name: 1 } });
      // @ts-expect-error
      for await (const pet of r.paginate(r.zoo.pets.list)) pet.age;
    }`,
  });
  like(await tsc(cwd, "r.d.ts", "use.ts"), { stdout: "", status: 0 });
});

test("every document of @readme/oas-examples loads, and tsc accepts its declarations", async () => {
  const examples = `${root}/node_modules/@readme/oas-examples`;
  const files = readdirSync(examples, { recursive: true }).filter((file) =>
    /^\d.*\.(json|yaml)$/.test(file),
  );
  assert.ok(files.length > 100);
  const { status, stdout, stderr } = await cli([
    "types",
    "--allow-writes",
    ...files.flatMap((file, i) => ["--api", `s${i}=${examples}/${file}`]),
  ]);
  assert.deepEqual([status, stderr], [0, ""]);
  assert.ok(stdout.match(/^ {2}s\d+: \{/gm).length > files.length - 10);
  like(await tsc(write(folder(), { "r.d.ts": stdout }), "r.d.ts"), { stdout: "", status: 0 });
});

test("direct mode has one tool for each visible operation", async () => {
  const { tools, call } = await connect([...zoo, "--tools", "direct"]);
  const named = Object.fromEntries(tools.map((tool) => [tool.name, tool]));
  assert.ok(
    tools.every(({ name }) => /^[\w-]{1,64}$/.test(name)) &&
      Object.keys(named).length === tools.length,
  );
  like(named, {
    run: undefined,
    docs: {},
    runcell_skills_list: {},
    zoo_pets_create: { description: "WRITE OPERATION: Add a pet" },
  });
  like(named.zoo_pets_delete, {
    description: /^DESTRUCTIVE:/,
    inputSchema: { properties: { confirm: {} } },
  });
  like(await call("zoo_pets_delete", { id: 1 }), { error: { code: "CONFIRM_REQUIRED" } });
  like(await call("zoo_pets_delete", { id: 1, confirm: true }), { value: { url: "/pets/1" } });
  const { value_ref: ref } = await call(
    tools.find(({ name }) => name.startsWith("zoo_long")).name,
    {},
  );
  like(await call("expand_result", { ref, offset: 499 }), { items: [499] });

  const reader = await connect(["--api", `zoo=${spec}`, "--tools", "direct"]);
  assert.ok(!reader.tools.some(({ name }) => name === "zoo_pets_create"));
  like(await reader.call("zoo_pets_create", {}), { error: { code: "WRITE_NOT_ALLOWED" } });
});

test("pinned operations join the usual tools", async () => {
  const { tools, call } = await connect(zoo, { config: '[tools]\npin = ["zoo.pets.l*"]' });
  assert.deepEqual(
    tools.map(({ name }) => name).filter((name) => /zoo|^run$/.test(name)),
    ["run", "zoo_pets_list"],
  );
  like(await call("zoo_pets_list", {}), { value: { url: "/pets" } });
});

test("mcp install prints a setting and writes nothing", async () => {
  const home = folder({ "my api.json": {} });
  const install = (client) =>
    cli(
      ["mcp", "install", client, "--api", "a=my api.json", "--mcp", "b=./b.js -v", "--read-only"],
      { cwd: home, home, env: { HOME: home } },
    );
  const args = [
    "mcp",
    "--api",
    `a=${home}/my api.json`,
    "--mcp",
    `b='${home}/b.js' -v`,
    "--read-only",
  ];
  for (const client of ["cursor", "claude-desktop"])
    like((await install(client)).json, {
      mcpServers: { runcell: { command: /^\/.*runcell$/, args, env: { RUNCELL_HOME: home } } },
    });
  like((await install("vscode")).json, { servers: { runcell: { type: "stdio", args } } });
  like(await install("codex"), { stdout: /^\[mcp_servers\.runcell\]\ncommand = / });
  like(await install("claude-code"), {
    stdout:
      /^claude mcp add runcell --env 'RUNCELL_HOME=.*' -- .* mcp --api 'a=.*my api\.json' .* --read-only\n$/,
  });
  assert.deepEqual(readdirSync(home), ["my api.json"]);
});
