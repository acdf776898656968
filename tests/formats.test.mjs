// `CSV`, `YAML` and `XML` read files as people save them, or say why not.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, like, seeded } from "./support/runcell.mjs";

const { value, error } = await connect();
const literal = (input) =>
  typeof input === "string" ? JSON.stringify(input) : `Uint8Array.from([${[...input]}])`;
const call = (name, input, options = {}) =>
  `${name}(${literal(input)}, ${JSON.stringify(options)})`;

test("one table is the same however a spreadsheet saved it", async () => {
  const expected = [
    { name: "Zoë, A.", total: "1,5", zip: "00123" },
    { name: 'two\nlines "quoted"', total: "", zip: "" },
  ];
  const rows = (d) => [
    `name${d}total${d}zip`,
    `"Zoë, A."${d}"1,5"${d}00123`,
    `"two\nlines ""quoted"""${d}${d}`,
  ];
  for (const input of [
    rows(",").join("\n"),
    `\ufeff${rows(",").join("\r\n")}\r\n\r\n,,\r\n`,
    rows(",").join("\r"),
    rows(";").join("\n").replace('"1,5"', "1,5"),
    `sep=|\n${rows("|").join("\n")}`,
    Buffer.from(`\ufeff${rows("\t").join("\r\n")}`, "utf16le"),
    `Sales, by name\nMarch\n\n${rows(";").join("\n")}`,
    `Sales,,,\n${rows(",").join(",\n")},`,
  ]) {
    assert.deepEqual(await value(call("CSV.parse", input)), expected, String(input));
  }
});

test("no column of a CSV is lost to its name", async () => {
  assert.deepEqual(
    await value(`${call("CSV.parse", ", a ,a,a_2,__proto__\n1,2,3,4,5")}.map(Object.entries)`),
    [
      [
        ["column_1", "1"],
        ["a", "2"],
        ["a_3", "3"],
        ["a_2", "4"],
        ["__proto__", "5"],
      ],
    ],
  );
  assert.deepEqual(await value(call("CSV.parse", "a, b\n1, 2")), [{ a: "1", b: "2" }]);
  assert.deepEqual(await value(call("CSV.parse", "name\nAda\nBo")), [
    { name: "Ada" },
    { name: "Bo" },
  ]);
  assert.deepEqual(await value(call("CSV.parse", "x\na,b\n1", { skip: 1, header: false })), [
    ["a", "b"],
    ["1", ""],
  ]);
});

test("a CSV that could be misread is an error that names the cause", async () => {
  for (const [input, message] of [
    ['a,b\n1,"2\n3,4', /line 2 is never closed/],
    ["a,b\n1,2\n3,4,5", /Line 3 has 3 cells/],
    ["Made,today,\na,b,c\n1,2,3", /Line 1 leaves the last columns unnamed/],
    ['a, b\n1, "2"', /space between a delimiter and a quote/],
    ["a,b;c\n1,2;3", /Pass \{ delimiter \}/],
    ["price\n1,5\n2,5", /Pass \{ skip \}.*delimiter/],
    [Buffer.from("a\n\xe9", "latin1"), /windows-1252/],
  ]) {
    like(await error(call("CSV.parse", input)), { message }, String(input));
  }
});

test("text does not become a formula, and numbers stay numbers", async () => {
  const code =
    'CSV.stringify([{ "=a": "=1+1", b: -5 }, { b: "-5", c: "@x,y", d: new Date(0), e: 2n ** 64n }, { c: "-1+2" }])';
  assert.equal(
    await value(code),
    "'=a,b,c,d,e\r\n'=1+1,-5,,,\r\n,-5,\"'@x,y\",1970-01-01T00:00:00.000Z,18446744073709551616\r\n,,'-1+2,,\r\n",
  );
});

test("any text comes back from each format as it went in", async () => {
  const random = seeded(17);
  const pieces = [
    "a",
    "no",
    "1",
    "0x1",
    "null",
    ": ",
    " #",
    '"',
    "'",
    ",",
    ";",
    "\n",
    "\r",
    "\t",
    " ",
    "<",
    "&",
    "]]>",
    "é😀",
    "\\",
  ];
  const text = () =>
    Array.from({ length: 1 + random.below(4) }, () => pieces[random.below(pieces.length)]).join("");
  for (let round = 0; round < 10; round++) {
    const rows = Array.from({ length: 40 }, (_, at) => ({ id: `${at}`, a: text(), b: text() }));
    const code = `const rows = ${JSON.stringify(rows)};
      const xml = XML.parse(XML.stringify({ all: { row: rows.map(({ id, a, b }) => ({ id, "@a": a, b })) } }));
      [CSV.parse(CSV.stringify(rows)), YAML.parse(YAML.stringify(rows)), xml.all.row.map((row) => ({ id: row.id, a: row["@a"], b: row.b }))]`;
    const guarded = (cell) => cell.replace(/^[\t\r]/, "'$&");
    assert.deepEqual(await value(code), [
      rows.map(({ id, a, b }) => ({ id, a: guarded(a), b: guarded(b) })),
      rows,
      rows,
    ]);
  }
});

test("YAML is 1.2, with merges, large integers and several documents", async () => {
  const text =
    "\ufeffbase: &base { on: no, zip: 2024_01 }\r\nown:\r\n  <<: *base\r\n  id: 9007199254740993\r\n";
  assert.deepEqual(
    await value(`const { own } = ${call("YAML.parse", text)}; [own, typeof own.id]`),
    [{ on: "no", zip: "2024_01", id: "9007199254740993" }, "bigint"],
  );
  assert.deepEqual(await value(call("YAML.parseAll", "a: 1\n---\nb: 2")), [{ a: 1 }, { b: 2 }]);
  like(await error(call("YAML.parse", "a: 1\n---\nb: 2")), { message: /parseAll/ });
  like(await error(call("YAML.parse", "a: 1\na: 2")), { message: /duplicate/ });
});

test("XML keeps prefixes, attributes and all its text", async () => {
  const text = `<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE f [<!ENTITY me "Zoë">]>
    <f xmlns:dc="urn:dc"><e id="007"><dc:by>&me;</dc:by><t><![CDATA[a<b]]></t><p>one <b>two</b>!</p></e></f>`;
  assert.deepEqual(await value(call("XML.parse", Buffer.from(text, "latin1"), { arrays: ["e"] })), {
    f: {
      "@xmlns:dc": "urn:dc",
      e: [{ "@id": "007", "dc:by": "Zoë", t: "a<b", p: { b: "two", "#text": "one two!" } }],
    },
  });
  like(await error(call("XML.parse", "<a>\n<b></a>")), { message: /2:4/ });
  like(await error('XML.stringify({ a: { "b><c": 1 } })'), { message: /cannot be a name/ });
});
