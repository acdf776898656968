// The standard library gives what Node.js gives for the same code.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import { createRequire } from "node:module";
import { test } from "node:test";
import zlib from "node:zlib";
import { cli, connect, like, seeded } from "./support/runcell.mjs";

const agent = await connect();
const require = createRequire(import.meta.url);

/** Runs `work` in a cell, with arguments that are JSON. */
async function inCell(work, ...args) {
  const input = `(${work})(require, ...${JSON.stringify(args)})`;
  const { value, error } = (await cli(["run", "--json", "-"], { input, home: agent.home })).json;
  assert.equal(error, undefined);
  return value;
}

function sameAsNode(name, work, ...args) {
  test(name, async () => {
    const expected = JSON.parse(JSON.stringify(await work(require, ...args)));
    assert.deepEqual(await inCell(work, ...args), expected);
  });
}

const random = seeded(16);
const hex = (length) =>
  Buffer.from(Array.from({ length }, () => random.below(256))).toString("hex");

sameAsNode(
  "Buffer reads and writes each encoding",
  (_, samples) => {
    const encodings = ["utf8", "hex", "base64", "base64url", "latin1", "ascii", "utf16le"];
    const texts = ["é😀\ud800", "YQ", "Y Q=\n=YQ", "-_+/", "abcde", "zz", "\ufeffa", ""];
    const bytes = samples.map((sample) => Buffer.from(sample, "hex"));
    return [
      bytes.map((one) => encodings.map((name) => one.toString(name, 1, 9).toWellFormed())),
      texts.map((text) => Buffer.from(text).toString()),
      texts
        .slice(1, 6)
        .map((text) => encodings.map((name) => Buffer.from(text, name).toString("hex"))),
      [
        Buffer.byteLength("é😀"),
        Buffer.isEncoding("base64url"),
        Buffer.alloc(8, 255).readBigUint64BE() > 0n,
      ],
    ];
  },
  Array.from({ length: 40 }, (_, length) => hex(length % 12)),
);

sameAsNode(
  "path, url, querystring, util, events and assert behave as in Node.js",
  async (require) => {
    const [path, url, querystring, util, events, assert] = [
      "path",
      "url",
      "querystring",
      "util",
      "events",
      "assert/strict",
    ].map((name) => require(`node:${name}`));
    function Old() {
      events.call(this);
    }
    util.inherits(Old, events);
    const old = new Old();
    const done = events.once(old, "done");
    old.emit("done", 1, 2);
    const failure = (work) =>
      Promise.resolve()
        .then(work)
        .catch((error) => error.code);
    return [
      [
        path.join("a", "../b", "c.txt"),
        path.parse("/a/b.tar.gz"),
        path.relative("/a/b", "/a/c"),
        path.format({ name: "a", ext: "txt" }),
      ],
      [
        url.parse("http://a.b/c?d=1", true).query,
        url.fileURLToPath("file:///a%20b"),
        url.resolve("/a/b", "c"),
      ],
      [querystring.parse("a=1&a=2&b=%C3%A9+x"), querystring.stringify({ a: [1, 2], b: "é x" })],
      [util.format("%s %d %j", "a", 1, [2]), util.inspect(new Map([[1, { a: new Set([2]) }]]))],
      [
        util.isDeepStrictEqual([new Date(1)], [new Date(2)]),
        util.types.isPromise({ constructor: Promise }),
      ],
      await util.promisify(setTimeout)(1, "slept"),
      await done,
      [
        await failure(() => assert.deepEqual({ a: 1 }, { a: "1" })),
        await failure(() => assert.match("a", /a/)),
      ],
    ];
  },
);

sameAsNode("objects with private state are equal only if that is", (require) => {
  const { createSecretKey } = require("node:crypto");
  const makers = [
    (text) => new URL(`http://${text}`),
    createSecretKey,
    (cause) => new Error("a", { cause }),
  ];
  return makers.map((make) =>
    ["a", "b"].map((other) => require("node:util").isDeepStrictEqual(make("a"), make(other))),
  );
});

sameAsNode("a channel carries copies, of a Blob too", async () => {
  const { port1, port2 } = new MessageChannel();
  port1.postMessage({ blob: new Blob(["a", "b"], { type: "a/b" }) });
  const { data } = await new Promise((resolve) =>
    port2.addEventListener("message", resolve, port2.start()),
  );
  port1.close();
  return [await data.blob.text(), data.blob.type];
});

sameAsNode("a context follows awaits and timers", async (require) => {
  const storage = new (require("node:async_hooks").AsyncLocalStorage)();
  const later = (delay) =>
    new Promise((resolve) => setTimeout(() => resolve(storage.getStore()), delay));
  const within = (name, delay) =>
    storage.run(name, async () => [await later(delay), storage.getStore()]);
  return [await Promise.all([within("a", 5), within("b", 1)]), storage.getStore()];
});

sameAsNode(
  "Node's streams pipe through zlib and hashes, and to and from web streams",
  async (require) => {
    const { Readable, Writable } = require("node:stream");
    const { pipeline } = require("node:stream/promises");
    const { text } = require("node:stream/consumers");
    const zlib = require("node:zlib");
    const hash = require("node:crypto").createHash("sha1").setEncoding("hex");
    const lines = () => Readable.from(Array.from({ length: 5000 }, (_, at) => `line ${at}\n`));
    await pipeline(lines(), zlib.createGzip(), zlib.createUnzip(), hash);
    const written = [];
    const sink = new WritableStream({ write: (chunk) => void written.push(String(chunk)) });
    await pipeline(Readable.fromWeb(new Blob(["é"]).stream()), Writable.fromWeb(sink));
    const compressed = Readable.toWeb(lines().pipe(zlib.createDeflate()));
    return [
      require("node:stream") === require("node:stream").Stream,
      hash.read(),
      written,
      (await text(compressed.pipeThrough(new DecompressionStream("deflate")))).length,
    ];
  },
);

sameAsNode("text is decoded from any encoding, also in pieces", async () => {
  const bytes = Uint8Array.of(0x82, 0xa0, 0xe9, 0x80, 0x41, 0x00);
  const labels = ["shift_jis", "koi8-r", "utf-16le", "utf-16be", "gbk", "iso-8859-15", "utf-8"];
  const inPieces = (decoder) =>
    [...bytes].map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true })).join("") +
    decoder.decode();
  return labels.map((label) => [
    new TextDecoder(label).decode(bytes),
    inPieces(new TextDecoder(label)),
  ]);
});

sameAsNode("a form with a file survives a trip through a Request", async () => {
  const form = new FormData();
  form.append('na"me', "é\r\n");
  form.append(
    "file",
    new Blob([Uint8Array.of(0, 255, 13, 10)], { type: "image/png" }),
    'a=b; "c".png',
  );
  const read = await new Request("http://a.b/", { method: "POST", body: form }).formData();
  const file = read.get("file");
  return [[...read][0], file.name, file.type, [...new Uint8Array(await file.arrayBuffer())]];
});

sameAsNode(
  "hashes, HMACs and derived keys",
  (require, data) => {
    const crypto = require("node:crypto");
    const names = [
      "md5",
      "sha1",
      "sha224",
      "SHA256",
      "sha384",
      "RSA-SHA512",
      "sha3-256",
      "sha3-512",
    ];
    return names.map((name) => [
      crypto.createHash(name).update(data, "hex").copy().update("é").digest("base64url"),
      crypto.createHmac(name, data, { encoding: "hex" }).update(data).digest("hex"),
      crypto.pbkdf2Sync("password", data, 3, 70, name).toString("hex"),
      Buffer.from(crypto.hkdfSync(name, data, "", "info", 70)).toString("hex"),
      crypto.scryptSync(name, data, 20, { N: 16 }).toString("hex"),
    ]);
  },
  hex(300),
);

sameAsNode(
  "AES gives the same bytes in each mode, however its input is cut",
  (require, cases) =>
    cases.map(({ name, key, iv, pieces }) => {
      const crypto = require("node:crypto");
      const args = [name, Buffer.from(key, "hex"), Buffer.from(iv, "hex")];
      const [cipher, decipher] = [crypto.createCipheriv(...args), crypto.createDecipheriv(...args)];
      const isGcm = name.endsWith("gcm");
      if (isGcm) [cipher, decipher].forEach((each) => each.setAAD(Buffer.from(key)));
      const sealed = [
        ...pieces.map((piece) => cipher.update(piece, "hex", "hex")),
        cipher.final("hex"),
      ];
      if (isGcm) decipher.setAuthTag(cipher.getAuthTag());
      const opened =
        sealed.map((piece) => decipher.update(piece, "hex", "base64")).join("") +
        decipher.final("base64");
      return [sealed, opened, isGcm && cipher.getAuthTag().toString("hex")];
    }),
  Array.from({ length: 60 }, (_, at) => {
    const [mode, bytes] = [["ecb", "cbc", "ctr", "gcm"][at % 4], 16 + 8 * (at % 3)];
    const ivBytes = { ecb: 0, gcm: [12, 16, 1, 40][random.below(4)] }[mode] ?? 16;
    const pieces = Array.from({ length: random.below(4) }, () => hex(random.below(40)));
    return { name: `aes-${bytes * 8}-${mode}`, key: hex(bytes), iv: hex(ivBytes), pieces };
  }),
);

sameAsNode("WebCrypto refuses what the standard refuses", async () => {
  const { subtle } = crypto;
  const failure = (promise) =>
    promise.then(
      () => "none",
      (error) => error.name,
    );
  const key = await subtle.importKey("raw", new Uint8Array(16), "AES-GCM", false, [
    "encrypt",
    "decrypt",
  ]);
  const mode = { name: "AES-GCM", iv: new Uint8Array(12) };
  const sealed = new Uint8Array(await subtle.encrypt(mode, key, new Uint8Array(5)));
  return [
    [...sealed],
    await failure(subtle.decrypt(mode, key, sealed.with(0, sealed[0] ^ 1))),
    await failure(
      subtle.importKey("raw", new Uint8Array(0), { name: "HMAC", hash: "SHA-256" }, false, [
        "verify",
      ]),
    ),
    await failure(
      subtle.importKey("spki", new Uint8Array(9), { name: "ECDSA", namedCurve: "P-256" }, false, [
        "verify",
      ]),
    ),
    await failure(subtle.digest("MD5", sealed)),
    await failure(
      subtle.generateKey(
        {
          name: "RSA-PSS",
          hash: "SHA-256",
          modulusLength: 1024,
          publicExponent: Uint8Array.of(1, 0, 0),
        },
        false,
        ["sign"],
      ),
    ),
  ];
});

for (const [type, options, hash] of [
  ["rsa", { modulusLength: 2048 }, "sha256"],
  ["ec", { namedCurve: "P-256" }, "sha512"],
  ["ec", { namedCurve: "P-521" }, "sha1"],
  ["ed25519", {}, null],
]) {
  test(`signatures and keys cross to and from Node.js: ${type} ${options.namedCurve ?? ""}`, async () => {
    const { privateKey, publicKey } = crypto.generateKeyPairSync(type, options);
    const pem = privateKey.export({
      format: "pem",
      type: { rsa: "pkcs1", ec: "sec1" }[type] ?? "pkcs8",
    });
    const theirs = crypto.sign(hash, Buffer.from("paid"), privateKey).toString("hex");
    const work = (require, pem, hash, theirs) => {
      const crypto = require("node:crypto");
      const shared = crypto.createPublicKey(pem);
      const verifies = (text) => crypto.verify(hash, text, shared, Buffer.from(theirs, "hex"));
      return {
        verdicts: [verifies("paid"), verifies("unpaid")],
        ours: crypto.sign(hash, "paid", pem).toString("hex"),
        spki: shared.export({ format: "pem", type: "spki" }),
        jwk: crypto.createPrivateKey(pem).export({ format: "jwk" }),
      };
    };
    const { ours, ...rest } = await inCell(work, pem, hash, theirs);
    assert.deepEqual(rest, {
      verdicts: [true, false],
      spki: publicKey.export({ format: "pem", type: "spki" }),
      jwk: privateKey.export({ format: "jwk" }),
    });
    assert.ok(crypto.verify(hash, Buffer.from("paid"), publicKey, Buffer.from(ours, "hex")));
  });
}

test("compressed data crosses to and from Node.js, and data that is cut short is an error", async () => {
  const text = `${hex(2000)}${"é".repeat(200_000)}`;
  for (const [pack, unpack] of [
    ["gzipSync", "gunzipSync"],
    ["deflateSync", "inflateSync"],
    ["deflateRawSync", "inflateRawSync"],
    ["brotliCompressSync", "brotliDecompressSync"],
  ]) {
    const work = (require, pack, unpack, theirs) => {
      const zlib = require("node:zlib");
      const bytes = Buffer.from(theirs, "base64");
      const failure = (...args) => Promise.try(zlib[unpack], ...args).catch((error) => error.code);
      const again = zlib[pack](zlib[unpack](bytes)).toString("base64");
      return Promise.all([
        again,
        failure(bytes.subarray(0, -2)),
        failure(bytes, { maxOutputLength: 99 }),
      ]);
    };
    const [ours, ...failures] = await inCell(
      work,
      pack,
      unpack,
      zlib[pack](text).toString("base64"),
    );
    assert.equal(String(zlib[unpack](Buffer.from(ours, "base64"))), text);
    assert.deepEqual(failures, ["Z_BUF_ERROR", "ERR_BUFFER_TOO_LARGE"]);
  }
  const members = Buffer.concat([zlib.gzipSync("a"), zlib.gzipSync("b")]).toString("hex");
  assert.equal(
    await agent.value(`String(require("zlib").gunzipSync(Buffer.from("${members}", "hex")))`),
    "ab",
  );
  const cut = `new Blob([require("zlib").deflateSync("abc").subarray(0, -1)]).stream()`;
  like(
    await agent.error(
      `new Response(${cut}.pipeThrough(new DecompressionStream("deflate"))).text()`,
    ),
    {
      message: /TypeError: unexpected end of file/,
    },
  );
});

test("a small input that unpacks to gigabytes ends at the memory limit", async () => {
  const code = `const zlib = require("zlib"); const one = zlib.gzipSync(new Uint8Array(1 << 20));
    zlib.gunzipSync(Buffer.concat(Array(4000).fill(one))).length`;
  like(await agent.error(code), { code: "RUN_MEMORY_EXCEEDED" });
});

test("the memory of a Blob is given back", async () => {
  const code =
    "let size = 0; for (let i = 0; i < 300; i++) size += new Blob([new Uint8Array(1 << 20)]).size; size >> 20";
  assert.equal(await agent.value(code), 300);
});

test("Temporal knows zones and calendars", async () => {
  const code = `[
    Temporal.ZonedDateTime.from("2027-03-27T12:00[Europe/Paris]").add({ days: 1 }),
    new Date(0).toTemporalInstant(),
    Temporal.PlainDate.from("2027-01-04").withCalendar("hebrew").year,
    new Intl.DateTimeFormat("en", { dateStyle: "long" }).format(Temporal.PlainDate.from("2027-01-04")),
  ]`;
  assert.deepEqual(await agent.value(code), [
    "2027-03-28T12:00:00+02:00[Europe/Paris]",
    "1970-01-01T00:00:00Z",
    5787,
    "January 4, 2027",
  ]);
});

test("a snippet imports in each form, and is told what to use for the rest", async () => {
  const code = `const first = sep; import path, { sep, basename as base } from "node:path";
    import * as util from "util"; import type { Stats } from "node:fs";
    [first, base("a/b"), path.extname("a.b"), util.format("%d", 1), (await import("node:buffer")).Buffer === Buffer]`;
  assert.deepEqual(await agent.value(code), ["/", "b", ".b", "1", true]);
  for (const [snippet, expected] of [
    [
      '\nimport fs from "node:fs/promises"; fs',
      { code: "RUN_SYNTAX_ERROR", line: 2, message: /no files.*`r`/ },
    ],
    ['require("https")', { message: /Call an API through `r`/ }],
    ['await import("node:process")', { message: /no machine or environment/ }],
    [
      'import { createCipher } from "crypto"; createCipher',
      { message: /no export `createCipher`.*createCipheriv/ },
    ],
    ['import axios from "axios"; axios', { message: /\[packages\] dir/ }],
    ['require("/etc/passwd")', { message: /only `node:` modules/ }],
  ]) {
    like(await agent.error(snippet), expected, snippet);
  }
  assert.deepEqual(await agent.value("[typeof fetch, typeof process]"), ["undefined", "undefined"]);
});

test("web objects are shown, returned or refused for what they are", async () => {
  const result =
    await agent.run(`console.log(new Headers({ a: "b" }), Buffer.from("a"), new Blob([]));
    console.log(new URLSearchParams("a=1"), Temporal.PlainDate.from("2027-01-04"));
    [Buffer.from("a"), new Headers({ a: "b" }), new URL("http://a.b"), Request.name]`);
  assert.deepEqual(result.value, [
    { base64: "YQ==", size: 1 },
    { a: "b" },
    "http://a.b/",
    "Request",
  ]);
  assert.equal(result.logs[0].line, "Headers { a: 'b' } <Buffer 61> Blob { size: 0, type: '' }");
  assert.equal(
    result.logs[1].line,
    "URLSearchParams { 'a=1' } Temporal.PlainDate { '2027-01-04' }",
  );
  like(await agent.error("[new Response('a')]"), {
    message: /\$\[0\] is a Response. Read it with `await`/,
  });
  const listener = `const target = new EventTarget();
    target.addEventListener("a", () => { throw new Error("unheard") }); target.dispatchEvent(new Event("a"))`;
  like(await agent.error(listener), { message: /unheard/, line: 2 });
});
