// Chromium, and a stand-in with as much as an OAuth server's pages need: redirects, cookies and forms.
import { atEnd, execute } from "./runcell.mjs";

export async function chromium() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found = await execute("sh", ["-c", names.map((name) => `command -v ${name}`).join(" || ")]);
  const playwright = await import("playwright-core");
  const browser = await playwright.chromium.launch({ executablePath: found.stdout.trim() });
  atEnd(() => browser.close());
  return browser;
}

/** Goes from `url` until an address starts with `stop`, or nothing leads further. Returns that address. */
export async function browse(url, { login, stop = "never" } = {}) {
  const cookies = new Map();
  let form;
  while (!url.startsWith(stop)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const options = form && { method: "POST", body: new URLSearchParams(form) };
    const response = await fetch(url, { redirect: "manual", headers, ...options });
    for (const cookie of response.headers.getSetCookie())
      cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const prompt = /name="prompt" value="(\w+)"/.exec(await response.text())?.[1];
    form = prompt && { prompt, login, password: "any" };
    const location = response.headers.get("location");
    if (!form && !location) break;
    url = new URL(location ?? url, url).href;
  }
  return url;
}

/** Takes a running `runcell connect` to its end. `visit` is given the URL, and may return what to paste. */
export async function finishConnect(child, visit = async (url) => void (await browse(url))) {
  let stderr = "";
  child.stderr.on("data", (chunk) => (stderr += chunk));
  child.stdout.once("data", async (url) => {
    const pasted = await visit(String(url).trim());
    if (pasted) child.stdin.write(`${pasted}\n`);
  });
  const status = await new Promise((resolve) => child.on("close", resolve));
  return { status, stderr };
}
