// What visitors get from a site, and what a function may do, whichever store the platform stands on.
import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { describe, test } from "node:test";
import { gunzipSync } from "node:zlib";
import { like } from "./runcell.mjs";

export const route = (pattern, name, rest) => ({
  pattern,
  target: { type: "function", name },
  ...rest,
});
export const handler = (body) => ({
  source: `export default async (request: Request) => { ${body} }`,
});

export function hostingCases({ store, server, outside, project }) {
  describe(`hosting, ${store}`, () => {
    test("files have ETags, ranges, compression and cache classes", async () => {
      const script = "console.log(1);\n".repeat(500);
      const large = { data: Buffer.alloc(1_500_000, "xyz").toString("base64"), encoding: "base64" };
      const app = await project({
        site: {
          replace: {
            "index.html": "home",
            "docs/index.html": "docs",
            "app.0123abcd4567ef89.js": script,
            "é x.bin": large,
          },
        },
      });
      const home = await app.get("/");
      like(home.headers, {
        "x-frame-options": "DENY",
        "x-content-type-options": "nosniff",
        "cache-control": /max-age=0|no-cache/,
      });
      like(await app.get("/", { headers: { "if-none-match": home.headers.etag } }), {
        status: 304,
        text: "",
      });
      like(await app.get("/docs/"), { text: "docs" });
      like(await app.get("/%C3%A9%20x.bin", { headers: { range: "bytes=1000001-1000003" } }), {
        status: 206,
        text: "zxy",
      });
      const zipped = await app.get("/app.0123abcd4567ef89.js", {
        headers: { "accept-encoding": "gzip" },
      });
      like(
        [gunzipSync(zipped.bytes).toString(), zipped.headers["cache-control"]],
        [script, /immutable/],
      );
      for (const path of ["/nothing.js", "/../platform.db", "/%2e%2e/x"])
        assert.ok([400, 404].includes((await app.get(path)).status), path);

      const public_paths = { mode: "explicit", replace: { "/start": { asset: "index.html" } } };
      await app.deploy({
        site: { public_paths, noindex: true, embedding: { frame_ancestors: ["localhost"] } },
      });
      like(await app.get("/start"), {
        text: "home",
        headers: { "x-robots-tag": /noindex/, "x-frame-options": undefined },
      });
      like(await app.get("/docs/index.html"), { status: 404 });
    });

    test("routes, locales and the sign-in redirect", async () => {
      const named = (name) =>
        handler(
          `return Response.json(["${name}", request.headers.get("x-run402-locale"), request.headers.get("x-run402-user-id")])`,
        );
      const app = await project({
        site: { replace: { "index.html": "1" }, sign_in_path: "/login" },
        functions: {
          replace: {
            short: named("short"),
            long: named("long"),
            exact: named("exact"),
            shut: handler("return new Response('', { status: 401 })"),
          },
        },
        routes: {
          replace: [
            route("/a/*", "short"),
            route("/a/b/*", "long"),
            route("/a/b/c", "exact"),
            route("/shut", "shut", { methods: ["GET"] }),
          ],
        },
        i18n: {
          default_locale: "en",
          locales: ["en", "es"],
          detect: ["cookie:lang", "accept-language"],
        },
      });
      for (const [path, headers, expected] of [
        ["/a/x", { "x-run402-user-id": "forged", "x-run402-locale": "es" }, ["short", "en", null]],
        ["/a/b/x", { "accept-language": "fr, es-MX;q=0.8" }, ["long", "es", null]],
        ["/a/b/c", { cookie: "a=1; lang=en", "accept-language": "es" }, ["exact", "en", null]],
      ]) {
        assert.deepEqual((await app.get(path, { headers })).json, expected);
      }
      like(
        [await app.get("/a"), await app.get("/shut"), await app.get("/shut", { method: "POST" })],
        [{ status: 404 }, { status: 401 }, { status: 405 }],
      );
      like(
        await app.get("/shut", { headers: { "sec-fetch-mode": "navigate", accept: "text/html" } }),
        { headers: { location: /^\/login/ } },
      );
    });

    test("a function gets its files, secrets and listed hosts, and nothing more", async () => {
      const main = `import { sign } from "./lib/sign.ts";
        const code = (call) => call().then(() => "reached", (error) => error.code ?? error.name);
        export default async (request: Request) => {
          console.log("key is", process.env.KEY);
          const echo = await (await fetch("${outside.origin}/x", { method: "POST", body: await request.text() })).json();
          const denied = [() => fetch("${server.origin}/healthz"), () => r.projects.list(), () => r.secrets.list()].map(code);
          return Response.json({ signature: await sign(process.env.KEY), echo: echo.body, denied: await Promise.all(denied), env: process.env.PATH });
        };`;
      const sign = `export async function sign(secret: string) {
        const bytes = (text: string) => new TextEncoder().encode(text);
        const key = await crypto.subtle.importKey("raw", bytes(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
        return btoa(String.fromCharCode(...new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes("text")))));
      }`;
      const app = await project({
        functions: {
          replace: {
            f: { files: { "main.ts": main, "lib/sign.ts": sign }, entrypoint: "main.ts" },
          },
        },
      });
      await server.command(["secrets", "set", "KEY", "--org", "acme", "--project", app.id], {
        input: "project-MARKER-secret\n",
      });
      const { body } = await app.value(
        "p.functions.invoke('f', { method: 'POST', body: 'hello' })",
      );
      const signature = createHmac("sha256", "project-MARKER-secret")
        .update("text")
        .digest("base64");
      like(body, {
        signature,
        echo: "hello",
        env: undefined,
        denied: ["POLICY_DENIED", "RUN_UNKNOWN_MEMBER", "POLICY_DENIED"],
      });
      like(await app.value("p.functions.logs('f')"), {
        logs: [{ message: "key is [runcell:redacted]" }],
      });
      like(
        await app.attempt({
          functions: {
            patch: { set: { g: handler("return new Response(btoa(process.env.KEY))") } },
          },
        }),
        {
          status: "paused",
          approval: { reason: /secret/ },
        },
      );
      like(await app.value("p.functions.list()"), { functions: [{ name: "f" }] });
    });

    test("a function cannot give orders to a proxy in front", async () => {
      const source = handler(
        'return new Response("", { headers: { "x-accel-redirect": "/internal", "x-own": "1" } })',
      );
      const app = await project({
        functions: { replace: { f: source } },
        routes: { replace: [route("/f", "f")] },
      });
      like(await app.get("/f"), { headers: { "x-own": "1", "x-accel-redirect": undefined } });
    });

    test("a failing function is logged, and tells the visitor nothing", async () => {
      const replace = {
        throws: handler("throw new Error('inner detail')"),
        spins: { ...handler("for (;;);"), config: { timeout_seconds: 1 } },
        large: handler("return new Response(new Uint8Array(7 << 20))"),
        fresh: { source: "let count = 0; export default () => Response.json(++count)" },
      };
      const app = await project({
        functions: { replace },
        routes: { replace: Object.keys(replace).map((name) => route(`/${name}`, name)) },
      });
      like(await Promise.all(["/throws", "/spins", "/large"].map((path) => app.get(path))), [
        { status: 500, text: /^(?!.*inner detail)/s },
        { status: 504 },
        { status: 200, bytes: { length: 7 << 20 } },
      ]);
      like(
        await app.value("p.functions.invoke('large').catch((error) => error.message)"),
        /over 6 MiB/,
      );
      like([await app.get("/fresh"), await app.get("/fresh")], [{ text: "1" }, { text: "1" }]);
      like(await app.value("p.functions.logs('throws')"), {
        logs: [{ level: "error", message: /inner detail/ }],
      });
    });
  });
}
