// What the conformance suite runs as a client: a person who signs in whenever runcell asks for it.
import { spawn, spawnSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { finishConnect } from "./browser.mjs";

const { client_id, client_secret } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const auth = client_id
  ? `client_id = "${client_id}", client_secret = "${client_secret}"`
  : 'client_metadata_url = "https://conformance-test.local/client-metadata.json"';
const home = mkdtempSync("home");
const config = `[mcp.s]\nurl = "${process.argv[2]}"\nwrites = true\nauth = { ${auth} }`;
writeFileSync(`${home}/runcell.toml`, config);
const options = { env: { RUNCELL_HOME: home }, encoding: "utf8" };
const runcell = process.env.RUNCELL_BIN;

for (let turn = 0; turn < 10; turn++) {
  const call = spawnSync(runcell, ["call", "s.test-tool", "--confirm", "--json"], options);
  if (!call.stdout.includes("SOURCE_NEEDS_SIGN_IN")) break;
  const { status, stderr } = await finishConnect(
    spawn(runcell, ["connect", "s", "--no-browser"], options),
  );
  console.error(stderr);
  if (status !== 0) break;
}
