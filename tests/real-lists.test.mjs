// The lists of a real Kinto and a real Mailpit, through their own documents.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, eventually, folder, like } from "./support/runcell.mjs";
import { daemon, freePort, tool } from "./support/servers.mjs";

test("Kinto's records come whole, with a filter that its document cannot declare too", async () => {
  const port = await freePort();
  const base = `http://127.0.0.1:${port}/v1`;
  const settings = ["storage", "cache", "permission"].map(
    (part) => `kinto.${part}_backend = kinto.core.${part}.memory`,
  );
  const cwd = folder({
    "kinto.ini": [
      "[server:main]\nuse = egg:waitress#main\nhost = 127.0.0.1\nport = %(http_port)s",
      "[app:main]\nuse = egg:kinto\nkinto.paginate_by = 25\nmultiauth.policies = basicauth",
      "kinto.userid_hmac_secret = test\nkinto.bucket_create_principals = system.Authenticated",
      ...settings,
    ].join("\n"),
  });
  daemon(tool("kinto"), ["start", "--ini", "kinto.ini", "--port", port], { cwd });
  await eventually(async () => (await fetch(`${base}/__heartbeat__`)).ok, 60);
  const { value } = await connect(["--allow-writes"], {
    config: `[api.kinto]\nspec = "${base}/__api__"\nauth = { username = "tester", password = "kinto-MARKER" }`,
  });
  const at = `{ bucket_id: "shop", collection_id: "orders" }`;
  await value(`await r.kinto.createBucket({ body: { data: { id: "shop" } } });
    await r.kinto.createCollection({ bucket_id: "shop", body: { data: { id: "orders" } } });
    for (let n = 1; n <= 130; n++) await r.kinto.createRecord({ ...${at}, body: { data: { n, plan: n % 2 ? "free" : "paid" } } })`);

  for (const [query, sum] of [
    [{}, 8515],
    [{ plan: "free" }, 4225],
  ]) {
    const all = await value(
      `(await Array.fromAsync(r.paginate(r.kinto.getRecords, ${at}, { query: ${JSON.stringify(query)} }))).map(({ n }) => n)`,
    );
    const { headers } = await fetch(
      `${base}/buckets/shop/collections/orders/records?${new URLSearchParams(query)}`,
      {
        method: "HEAD",
        headers: { authorization: `Basic ${btoa("tester:kinto-MARKER")}` },
      },
    );
    assert.equal(all.length, Number(headers.get("total-objects")));
    assert.equal(
      all.reduce((a, b) => a + b),
      sum,
    );
  }
  assert.equal(await value("(await Array.fromAsync(r.paginate(r.kinto.getBuckets))).length"), 1);
});

test("Mailpit's messages come whole, and so do the matches of a search", async () => {
  const origin = `http://127.0.0.1:${await freePort()}`;
  const smtp = `127.0.0.1:${await freePort()}`;
  daemon(tool("mailpit"), [
    "--listen",
    origin.slice(7),
    "--smtp",
    smtp,
    "--database",
    `${folder()}/mail.db`,
    "--disable-version-check",
  ]);
  await eventually(async () => (await fetch(`${origin}/readyz`)).ok);
  const { value, error } = await connect([
    "--allow-writes",
    "--api",
    `mail=${origin}/api/v1/swagger.json`,
  ]);
  const count = (list) =>
    value(`new Set((await Array.fromAsync(r.paginate(${list}))).map(({ ID }) => ID)).size`);
  assert.equal(await count("r.mail.getMessagesParams"), 0);
  await value(`for (let n = 1; n <= 130; n++) await r.mail.sendMessageParams({ body: {
    From: { Email: "a@example.com" }, To: [{ Email: "b@example.com" }], Subject: n % 2 ? "odd" : "even", Text: "x", Tags: ["work"] } })`);

  const own = async (path) =>
    (await (await fetch(`${origin}/api/v1/${path}`)).json()).messages_count;
  assert.deepEqual([await count("r.mail.getMessagesParams"), await own("messages")], [130, 130]);
  assert.deepEqual(
    [
      await count("r.mail.searchParams, { query: 'subject:odd' }"),
      await own("search?query=subject:odd"),
    ],
    [65, 65],
  );
  assert.equal(await count("r.mail.searchParams, { query: 'subject:odd', limit: '500' }"), 65);
  assert.equal(await count("r.mail.searchParams, { query: 'subject:none' }"), 0);
  like(await error("r.mail.deleteMessagesParams()"), { code: "CONFIRM_REQUIRED" });
});
