// What a snippet may look like, and what its value and its errors are.
import assert from "node:assert/strict";
import { test } from "node:test";
import { format } from "node:util";
import { cli, connect, folder, like } from "./support/runcell.mjs";

const { run, value, error } = await connect();

const values = {
  "an explicit return": ["const n: number = 4; return n * n // done", 16],
  "the last expression": ["const words = ['a', 'b'];\nwords.join('-');;", "a-b"],
  "an expression before trailing types": ["1 + 2\ninterface Later {}\ntype Also = 1", 3],
  "a lone string": ["'text'", "text"],
  "a final promise": ["Promise.resolve(8)", 8],
  "the branch of a final if": ["if (1 > 2) { 'no' } else if (true) 'yes'", "yes"],
  "a final try that catches a rejection": [
    "try { Promise.reject(1) } catch { 'caught' } finally { 'ignored' }",
    "caught",
  ],
  "enums and namespaces": [
    "const enum A { X = 2 }\nenum B { Y = A.X * 2 }\nnamespace N { export const z = B.Y }\n[B[4], N.z]",
    ["Y", 4],
  ],
  "parameter properties": [
    "abstract class A { constructor(protected readonly n: number) {} }\nclass B extends A { m = this.n + 1 }\nnew B(1)",
    { n: 1, m: 2 },
  ],
  decorators: [
    "const twice = (f: any) => function (this: any) { return 2 * f.call(this) };\nclass A { accessor n = 4; @twice m() { return this.n } }\nnew A().m()",
    8,
  ],
  using: [
    "const seen = [];\n{ using a = { [Symbol.dispose]() { seen.push('out') } }; seen.push('in') }\nseen",
    ["in", "out"],
  ],
  "satisfies, casts and generics": [
    "const id = <T,>(x: T) => x;\n(<number>id<number>(3)! satisfies number) as unknown",
    3,
  ],
  "a type import": ["import type { A } from 'a';\n5", 5],
  "a fence": ["\n```typescript\r\nconst a = `x`;\r\nreturn a\r\n```\n", "x"],
  "a fence on one line": ["```1 + 1```", 2],
  "a fence inside a string": ["const s = '```';\ns.length", 3],
  "a BOM and a shebang": ["#!/usr/bin/env runcell\n6", 6],
  "a lone arrow, which gets r": ["async (sdk) => typeof sdk.results.get", "function"],
  "a lone function without a name": ["async function () { return 9 }", 9],
  "a lone named function": ["function report() { return 10 }", 10],
  "a lone object": ["{ a: 1, b: 2 }", { a: 1, b: 2 }],
  "a default export of a function": [
    "const r = 1;\nexport default async function (sdk) { return [r, typeof sdk] }",
    [1, "function"],
  ],
  "a default export by name": ["function go() { return 2 }\nexport default go", 2],
  "exported declarations": ["export const a = 2;\nexport function main() { return a }", 2],
  "an uncalled run beside an enum": ["enum E { A = 7 }\nconst run = async () => E.A", 7],
  "a main that is called": ["let n = 0;\nconst main = () => ++n;\nmain()", 1],
  "its own r": ["let r = [3];\nr.map((r) => r + 1)", [4]],
  "an undeclared variable": ["for (item of [1, 2]) total = item;\ntotal", 2],
  "a long operator chain": [`1${"+1-1".repeat(16000)}`, 1],
  "a long method chain": [`const o = { f() { return o }, n: 1 };o${".f()".repeat(16000)}.n`, 1],
  "brackets 256 deep": [`${"([".repeat(128)}1${"])".repeat(128)}.flat(Infinity)`, [1]],
  collections: [
    "[new Map([['a', new Set([1])]]), new Map([[1, 2]]), new Int8Array([3]), new Map([['k', 1]]).keys()]",
    [{ a: [1] }, [[1, 2]], [3], ["k"]],
  ],
  "special values": [
    "[2n ** 70n, new Date(0), new RangeError('x'), new Uint8Array([1, 2]), '\\ud800', /a/g, new URL('http://a/b'), undefined, NaN]",
    [
      "1180591620717411303424",
      "1970-01-01T00:00:00.000Z",
      { name: "RangeError", message: "x" },
      { base64: "AQI=", size: 2 },
      "\ufffd",
      "/a/g",
      "http://a/b",
      null,
      null,
    ],
  ],
  "a __proto__ key": [
    `const a = JSON.parse('{"__proto__":1}'); a.__proto__ = 2n; a`,
    JSON.parse('{"__proto__":"2"}'),
  ],
  "one object twice": ["const a = { n: 1 }; [a, a]", [{ n: 1 }, { n: 1 }]],
  "timers in order": [
    "const seen = []; setTimeout(() => seen.push(3), 8); clearTimeout(setTimeout(() => seen.push(0))); setTimeout((n) => seen.push(n), 0, 2); queueMicrotask(() => seen.push(1));\nawait new Promise((done) => { let n = 0; const id = setInterval(() => ++n === 3 && done(clearInterval(id)), 5) }); seen",
    [1, 2, 3],
  ],
  "a timer left over": ["setInterval(() => {}, 100000); 1", 1],
  "a rejection handled later": [
    "const p = Promise.reject(4); await new Promise((done) => setTimeout(done, 1)); p.catch((n) => n)",
    4,
  ],
  URLs: [
    "const u = new URL('../x?a=1&b=%C3%A9#h', 'https://ex.com/p/q/'); u.searchParams.append('a', 'x y'); u.port = '81'; [u.href, u.searchParams.getAll('a'), u.searchParams.get('b'), URL.canParse('nope')]",
    ["https://ex.com:81/p/x?a=1&b=%C3%A9&a=x+y#h", ["1", "x y"], "é", false],
  ],
  "text and base64": [
    "const bytes = new TextEncoder().encode('é😀'); const d = new TextDecoder(); [bytes.length, d.decode(bytes.slice(0, 3), { stream: true }) + d.decode(bytes.slice(3)), btoa('ÿa'), atob('/2E')]",
    [6, "é😀", "/2E=", "ÿa"],
  ],
  structuredClone: [
    "const a: any = { m: new Map([[1, new Date(5)]]) }; a.a = a; const b = structuredClone(a); [b.a === b, b !== a, +b.m.get(1)]",
    [true, true, 5],
  ],
  "Intl, in UTC": [
    "[new Intl.NumberFormat('de-DE').format(1234.5), new Date(0).toLocaleString('en-GB', { timeZone: 'Asia/Tokyo' }), new Date(0).getTimezoneOffset(), 'ä'.localeCompare('z'), [...new Intl.Segmenter().segment('ab')].length]",
    ["1.234,5", "01/01/1970, 09:00:00", 0, -1, 2],
  ],
  "no host globals": [
    "['Deno', '__bootstrap', 'process', 'fetch', 'WebAssembly', 'SharedArrayBuffer', 'Atomics'].filter((name) => name in globalThis)",
    [],
  ],
  "a caught stack overflow": [
    "const f = () => f(); try { f() } catch (e) { e.name }",
    "RangeError",
  ],
  "much garbage": [
    "let n = 0; for (let i = 0; i < 300; i++) n += new Uint8Array(4 << 20).length + new Array(1e5).fill(i).length; n > 0",
    true,
  ],
};
for (const [name, [code, expected]] of Object.entries(values)) {
  test(`a snippet's value: ${name}`, async () => assert.deepEqual(await value(code), expected));
}

const syntax = (line, column) => ({ code: "RUN_SYNTAX_ERROR", line, column });
const memory = { code: "RUN_MEMORY_EXCEEDED" };
const unserializable = (message) => ({ code: "RUN_VALUE_NOT_SERIALIZABLE", message });
const failures = {
  "a syntax error": ["let a = 1;\nlet é = '😀' +;", syntax(2, 15)],
  "a syntax error inside a fence": ["```ts\nlet a = ;\n```", syntax(2, 9)],
  "an enum that is cut short": ["enum A { a b", syntax(1, 13)],
  "a name declared twice": ["type T = 1;\nlet a;\n  let a;", syntax(3, 7)],
  "an attempt to close the wrapper": ["}); (function () {", syntax(1, 1)],
  "an unused import": ["1;\nimport fs from 'fs'", { ...syntax(2, 1), message: /no files.*`r`/ }],
  "a dynamic import": ["await import('fs')", { code: "RUN_EXCEPTION", line: 1 }],
  "an import through eval": [
    `await eval("imp" + "ort('fs')")`,
    { code: "RUN_EXCEPTION", message: /node:fs is not available/ },
  ],
  "brackets past the limit": [
    `${"[".repeat(600)}${"]".repeat(600)}`,
    { code: "RUN_SYNTAX_ERROR", message: /512/ },
  ],
  "64 KB of open brackets": ["(".repeat(65000), { code: "RUN_SYNTAX_ERROR" }],
  "a throw after types": [
    "type A = {\n  x: 1\n};\nconst a = null as any as A;\n  a.x.y",
    { code: "RUN_EXCEPTION", line: 5, column: 5 },
  ],
  "a throw of a string": ["throw 'no'", { code: "RUN_EXCEPTION", message: "Uncaught no" }],
  "an error with a code of its own": [
    "throw Object.assign(new Error('x'), { code: 'HTTP_500' })",
    { code: "RUN_EXCEPTION" },
  ],
  "a throw in a timer": [
    "setTimeout(() => { throw new Error('late') }); await new Promise((done) => setTimeout(done, 50))",
    { message: /late/ },
  ],
  "an unhandled rejection": [
    "[1].forEach(async () => { throw new Error('lost') }); 1",
    { message: /lost/, line: 1 },
  ],
  fetch: ["await fetch('http://localhost')", { code: "RUN_EXCEPTION", message: /`r`.*`docs`/ }],
  "a promise that nothing settles": [
    "await new Promise(() => {})",
    { code: "RUN_EXCEPTION", message: /nothing can settle/ },
  ],
  "endless recursion": [
    "const f = (): any => f(); f()",
    { code: "RUN_EXCEPTION", message: /call stack/ },
  ],
  "a cycle": [
    "const a: any = { 'a b': [] }; a['a b'].push(a); a",
    unserializable(/\$\["a b"\]\[0\]/),
  ],
  "a function in the value": ["({ f() {} })", unserializable(/\$\.f is a function/)],
  "a part of r in the value": ["[r.results]", unserializable(/\$\[0\]/)],
  "a forgotten await": [
    "({ all: [1].map(async (n) => n) })",
    unserializable(/\$\.all\[0\].*await/),
  ],
  "an object with nothing to show": ["class A { #n = 1 }; [new A()]", unserializable(/is a A/)],
  "a value over 4 MB": ["'é'.repeat(3 << 20)", { code: "RUN_VALUE_TOO_LARGE" }],
  "a value that doubles on each level": [
    "let a: any = 1; for (let i = 0; i < 60; i++) a = [a, a]; a",
    { code: "RUN_VALUE_TOO_LARGE" },
  ],
  "a function as an argument": [
    "await r.results.get({ f() {} })",
    { code: "RUN_ARGUMENT_NOT_CLONEABLE", message: /arguments\[0\]\.f/ },
  ],
  "a misspelt operation": [
    "\nawait r.reslts.get('x')",
    {
      code: "RUN_UNKNOWN_MEMBER",
      path: "reslts.get",
      line: 2,
      did_you_mean: (paths) => paths[0] === "results.get",
    },
  ],
  "a heap that grows": ["const all = []; for (;;) all.push({ text: 'x' + all.length })", memory],
  "one huge array": ["new Array(2 ** 32 - 1).fill(0)", memory],
  "one huge split": ["'x'.repeat(2 ** 28).split('').length", memory],
  "one huge string": ["const s = 'x'.repeat(100 << 20); /y/.test(s); globalThis.s = s; 1", memory],
  "one huge buffer": ["new Uint8Array(2 ** 31).fill(1).length", memory],
  "a buffer that grows": [
    "const b = new ArrayBuffer(0, { maxByteLength: 2 ** 32 }); b.resize(2 ** 31); new Uint8Array(b).fill(1).length",
    memory,
  ],
  "buffers and heap together": [
    "const a = new Array(5e6).fill(0.5); const b = new Uint8Array(40 << 20).fill(1); globalThis.keep = [a, b]; 1",
    memory,
  ],
  "code over 64 KB": [`"${"é".repeat(33000)}"`, { code: "INVALID_REQUEST" }],
};
for (const [name, [code, expected]] of Object.entries(failures)) {
  test(`a snippet's error: ${name}`, async () => like(await error(code), expected));
}

test("declarations alone have no value", async () => {
  for (const code of [
    "const a = 1;",
    "enum E { A }",
    "",
    "// nothing",
    "let n = 0; const main = () => n++; const p = main();",
  ]) {
    like(await run(code), { status: "ok", value: null, value_kind: "undefined", logs_ref: null });
  }
});

test("a timeout outside 1 to 300 is refused", async () => {
  for (const seconds of [0, 301, -1, "soon"])
    like(await run("1", seconds), { error: { code: "INVALID_REQUEST" } });
});

test("a toJSON that never returns meets the deadline", async () => {
  like(await run("({ toJSON() { for (;;); } })", 1), { error: { code: "RUN_TIMEOUT" } });
});

test("a run leaves nothing for the next, and has random numbers of its own", async () => {
  const code =
    "const seen = 'mark' in globalThis || 'mark' in {}; globalThis.mark = Object.prototype.mark = 1; [seen, Math.random(), crypto.randomUUID()]";
  const results = [];
  for (let i = 0; i < 8; i++) results.push(await value(code));
  assert.ok(
    results.every(
      ([seen, n, id]) =>
        !seen && n >= 0 && n < 1 && /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab]/.test(id),
    ),
  );
  assert.equal(new Set(results.flatMap((result) => result.slice(1))).size, 16);
});

test("console formats as Node does", async () => {
  const lines = [
    "'%s has %d items at %f%%: %j', 'cart', '2', 1.5, { a: 1 }, 'more'",
    "'%s %s %i %O', { a: { b: 1 } }, 5n, 7.9, [1]",
    "{ a: [1, 'two', { b: { c: { d: 1 } } }], 'x-y': null, u: undefined }",
    "new Map([['a', { n: 1 }]]), new Set([1, 2]), new Date(0), /a/g, -0, 10n, Symbol('s')",
    "[function f() {}, class A {}, () => {}], Object.create(null), new (class Point { x = 1 })()",
    "Array.from({ length: 120 }, (_, i) => i * 7)",
    "Array.from({ length: 20 }, (_, i) => 'word' + i)",
    "Array.from({ length: 4 }, (_, id) => ({ id, name: 'customer number ' + id, tags: ['a'] }))",
    "((a) => (a.self = a))({ n: 1 }), [1, , , 4], new Uint8Array(3), { get g() { return 1 } }",
    '{ s: "it\'s\\n", e: [], o: {} }',
  ];
  const { logs } = await run(lines.map((line) => `console.log(${line});`).join("\n"));
  assert.deepEqual(
    logs.map((log) => log.line),
    lines.map((line) => format(...new Function(`return [${line}]`)())),
  );
  like(await run("type T = 1;\nconsole.error(new TypeError('bad')); console.warn(1)"), {
    logs: [
      { level: "error", line: "TypeError: bad\n    at snippet:2:15" },
      { level: "warn", line: "1" },
    ],
  });
});

test("the command prints the value, and points at an error's place", async () => {
  like(await cli(["run", "-e", "console.log('hi'); ({ a: 1 })"]), {
    status: 0,
    stdout: '{\n  "a": 1\n}\n',
    stderr: "hi\n",
  });
  like(await cli(["run", "-"], { input: "'text'" }), { status: 0, stdout: "text\n" });
  const cwd = folder({ "a.ts": "\ufeffconst a: any = {};\r\nconst b = a.x.y;\r\n" });
  like(await cli(["run", "a.ts"], { cwd }), {
    status: 1,
    stderr: /--> a\.ts:2:15\n {2}\|\n2 \| const b = a\.x\.y;\n {2}\| {15}\^/,
  });
  like(await cli(["run", "missing.ts"], { cwd }), {
    status: 2,
    stderr: /missing\.ts cannot be read/,
  });
  const { json } = await cli(["run", "--json", "-e", "Array.from({ length: 5000 }, (_, i) => i)"]);
  like(json, { status: "ok", value: (all) => all.length === 5000, value_window: undefined });
});

test("an assignment to a cast needs a variable or a property inside", async () => {
  for (const target of [
    "<T>5",
    "(1 as any)",
    "(f() satisfies T)!",
    "([a] as any)",
    "(1 as const)",
    "(a?.b as any)",
  ]) {
    for (const code of [
      `${target} = 2`,
      `${target} += 2`,
      `${target}++`,
      `for (${target} of [1]);`,
      `[${target}] = [2]`,
    ]) {
      assert.match(
        (await error(`let a; const f = () => 1; ${code}`)).code,
        /^RUN_(SYNTAX_ERROR|EXCEPTION)$/,
        code,
      );
    }
  }
  assert.deepEqual(
    await value("let a, b = { c: 0 }; (a as any) = 1; (<any>b.c)! += 2; [a, b.c]"),
    [1, 2],
  );
});
