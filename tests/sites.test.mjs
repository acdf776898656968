// A site serves the right page, and only what was meant.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { execute, folder, like, write } from "./support/runcell.mjs";
import { request, serve } from "./support/team.mjs";

const server = await serve();
const up = async (cwd) => (await server.command(["up", "-y", "--json"], { cwd })).json;
const BROWSER = { accept: "text/html", "sec-fetch-mode": "navigate" };

async function site(files, cwd = folder(files)) {
  const { project, error } = await up(cwd);
  assert.equal(error, undefined);
  const get = (path, headers = BROWSER) => request(project.public_origin, { path, headers });
  return { cwd, get, id: project.id };
}

test("a page is found without its ending, and any other route gets the single page", async () => {
  const { get } = await site({
    "index.html": "home",
    "prices.html": "prices",
    "blog.html": "blog",
    "blog/é.html": "post",
    "docs/index.html": "docs",
  });
  for (const [path, expected, headers] of [
    ["/prices", { text: "prices", headers: { "content-type": /html/ } }, {}],
    ["/prices/?a=1", { status: 307, headers: { location: "/prices?a=1" } }],
    ["/blog", { text: "blog" }],
    ["/blog/%C3%A9", { text: "post" }],
    ["/docs", { headers: { location: "/docs/" } }],
    ["/users/jane.doe", { status: 200, text: "home" }, { accept: "text/html" }],
    ["/packages/chart.js", { status: 200, text: "home" }],
    ["/missing.js", { status: 404 }, { accept: "*/*" }],
  ]) {
    like(await get(path, headers), expected, path);
  }
});

test("a site's own 404 page wins, the nearest first", async () => {
  const { get } = await site({
    "index.html": "home",
    "404.html": "lost",
    "de/404.html": "verloren",
  });
  const { headers } = await get("/nothing");
  like(await get("/nothing", { "if-none-match": headers.etag, range: "bytes=0-1" }), {
    status: 404,
    text: "lost",
  });
  like(await get("/de/a/b"), { status: 404, text: "verloren" });
});

test("_redirects and _headers are honoured, and not published", async () => {
  const { get, cwd } = await site({
    "index.html": "home",
    "gone.html": "gone",
    "draft.html": "draft",
    "kept.txt": "kept",
    "assets/a.css": "a {}",
    _redirects:
      "\uFEFF/old/* /new/:splat\r\n/kept.txt /elsewhere 302\r\n/shop/* /gone 410\r\n/draft.html /gone 404!\r\n/* /index.html 200\r\n",
    _headers: "/*\n  X-Frame-Options: SAMEORIGIN\n/assets/*\n  Cache-Control: max-age=31536000\n",
  });
  for (const [path, expected] of [
    ["/old/a%20b?c=1", { status: 301, headers: { location: "/new/a%20b?c=1" } }],
    [
      "/kept.txt",
      {
        text: "kept",
        headers: { "x-frame-options": "SAMEORIGIN", "content-security-policy": undefined },
      },
    ],
    ["/shop/hat", { status: 410, text: "gone" }],
    ["/draft", { status: 404, text: "gone" }],
    ["/assets/a.css", { headers: { "cache-control": "max-age=31536000" } }],
    ["/assets/b.css", { text: "home", headers: { "cache-control": /max-age=0/ } }],
    ["/_redirects", { text: "home" }],
    ["/_headers", { text: "home" }],
  ]) {
    like(await get(path, {}), expected, path);
  }
  like(await up(write(cwd, { _headers: "/admin/*\n  Basic-Auth: ada:secret" })), {
    error: { code: "INVALID_SPEC", message: /_headers.*line 2/ },
  });
});

test("an open tab gets earlier builds' files, and a dated file can change", async () => {
  const { get, id } = await site({
    "index.html": "1",
    "assets/page-B3xk9QzA.js": "one",
    "assets/logo-Zq81kkLm.png": "logo",
    "old.js": "old",
    "IMG_1234.jpg": "own",
    "photos/trip-IMG51234.jpg": "own",
    "menu-20250301.txt": "soup",
  });
  const deploy = async (files) =>
    like(
      await server.command(["deploy", "-", "--allow-warnings", "--project", id], {
        input: JSON.stringify({ site: files }),
      }),
      { status: 0 },
    );
  const texts = (...paths) =>
    Promise.all(paths.map(async (path) => (await get(path, {})).text.slice(0, 5)));
  like(await get("/menu-20250301.txt"), { headers: { "cache-control": /max-age=0/ } });

  await deploy({ patch: { delete: ["assets/logo-Zq81kkLm.png"] } });
  like(await texts("/assets/logo-Zq81kkLm.png"), [/404/]);
  await deploy({
    replace: { "index.html": "2", "assets/page-Cq7Lm2Wd.js": "two", "menu-20250301.txt": "salad" },
  });
  await deploy({ noindex: true });
  like(await texts("/IMG_1234.jpg", "/photos/trip-IMG51234.jpg"), [/404/, /404/]);
  like(await texts("/assets/page-B3xk9QzA.js", "/old.js", "/menu-20250301.txt"), [
    "one",
    /404/,
    "salad",
  ]);
  await deploy({ replace: { "index.html": "3", "assets/page-Dd41pPqr.js": "three" } });
  like(await texts("/assets/page-B3xk9QzA.js", "/assets/page-Cq7Lm2Wd.js"), ["one", "two"]);
  await deploy({ replace: { "index.html": "closed" } });
  like(await texts("/assets/page-Cq7Lm2Wd.js", "/assets/page-Dd41pPqr.js"), [/404/, /404/]);
});

test("a plain site leaves out what Git would", async () => {
  const files = {
    "index.html": "1",
    "local.json": "",
    "a.log": "",
    "keep.log": "",
    "data/key.pem": "",
    "data/notes.txt": "",
    "data/.gitignore": "notes.txt",
  };
  const within = (name) =>
    Object.fromEntries(Object.entries(files).map(([path, text]) => [`${name}/${path}`, text]));
  const repository = folder({
    ...within("site"),
    ...within("dist"),
    ".gitignore": "*.pem\ndist/\n",
    "site/.gitignore": "\uFEFFlocal.json\r\n*.log\r\n!keep.log\r\n",
  });
  like(await execute("git", ["init", "-q"], { cwd: repository }), { status: 0 });
  const published = async (name) => {
    const { id } = await site({}, `${repository}/${name}`);
    const { json } = await server.command([
      "call",
      "project.apply.getActiveRelease",
      "--project",
      id,
    ]);
    return json.site.paths.map(({ path }) => path);
  };
  assert.deepEqual(await published("site"), ["index.html", "keep.log"]);
  assert.deepEqual(await published("dist"), [
    "a.log",
    "data/key.pem",
    "index.html",
    "keep.log",
    "local.json",
  ]);
});

test("an app that must be built is refused with a manifest that builds it", async () => {
  const cwd = folder({
    "index.html": "source",
    "package.json": { scripts: { build: "mkdir -p dist && echo built > dist/index.html" } },
  });
  const { error } = await up(cwd);
  like(error, { code: "APP_NOT_FOUND", message: /build script/ });
  const { get } = await site({}, write(cwd, { "run402.json": error.manifest }));
  like([await get("/"), await get("/package.json", {})], [{ text: "built\n" }, { status: 404 }]);
});

test("a build's output keeps its project when the build has emptied it", async () => {
  const dist = join(folder(), "dist");
  const first = await site(undefined, write(dist, { "index.html": "1" }));
  rmSync(dist, { recursive: true });
  const second = await site(undefined, write(dist, { "index.html": "2" }));
  like([second.id, await first.get("/")], [first.id, { text: "2" }]);
});
