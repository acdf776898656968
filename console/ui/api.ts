// The page's requests, and the session that they carry.

import type { Failure, Operations, Page } from "./types";

const SESSION = "runcell.session";
const ORG = "runcell.org";
/** Is dispatched on the window when the server no longer knows the session. */
export const SIGNED_OUT = "runcell:signed-out";

export class Refused extends Error {
  constructor(readonly failure: Failure) {
    super(failure.message);
  }
}

export function failureOf(error: unknown): Failure {
  if (error instanceof Refused) return error.failure;
  if (error instanceof TypeError)
    return { code: "UNREACHABLE", message: "runcell does not answer. Is it still running?" };
  return { code: "ERROR", message: error instanceof Error ? error.message : String(error) };
}

/** An id too large for a number keeps its digits. */
function exactly(_: string, value: unknown, context?: { source?: string }): unknown {
  const digits = context?.source ?? "";
  const isTooLarge = typeof value === "number" && !Number.isSafeInteger(value);
  return isTooLarge && /^-?\d+$/.test(digits) ? digits : value;
}

async function send(path: string, body: object, token: string | null): Promise<Response> {
  const headers = new Headers({ "content-type": "application/json" });
  const org = localStorage.getItem(ORG);
  if (token) headers.set("authorization", `Bearer ${token}`);
  if (org) headers.set("x-runcell-org-id", org);
  const request = { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`/console/api/${path}`, request);
  if (response.ok) return response;
  const unexplained = { code: `HTTP_${response.status}`, message: response.statusText };
  const failure: Failure = await response.json().catch(() => unexplained);
  if (failure.code === "ORG_NOT_FOUND") chooseOrg(null);
  if (response.status === 401) dispatchEvent(new Event(SIGNED_OUT));
  throw new Refused(failure);
}

export async function post<Result>(path: string, body: object = {}): Promise<Result> {
  const text = await (await send(path, body, localStorage.getItem(SESSION))).text();
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
}

export function call<Path extends keyof Operations>(
  path: Path,
  args: object = {},
): Promise<Operations[Path]> {
  return post(`call/${path}`, args);
}

type List = {
  [Path in keyof Operations]: Operations[Path] extends Page ? Path : never;
}[keyof Operations];

/** The items on every page of a list. */
export async function all<Path extends List, Item>(
  path: Path,
  itemsOf: (page: Operations[Path]) => Item[],
): Promise<Item[]> {
  const items: Item[] = [];
  for (let offset: number | null = 0; offset !== null;) {
    const page: Operations[Path] = await call(path, { limit: 100, offset });
    items.push(...itemsOf(page));
    offset = page.next_offset;
  }
  return items;
}

export async function download(path: string): Promise<void> {
  const token = localStorage.getItem(SESSION);
  const response = await send("call/workspace.read", { path, raw: true }, token);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = path.split("/").at(-1) ?? path;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** `proof` is the code of a one-time link, or a token. */
export async function signIn(proof: string): Promise<void> {
  chooseOrg(null);
  const { token }: { token: string | null } = await (await send("session", {}, proof)).json();
  localStorage.setItem(SESSION, token ?? proof);
}

export function signOut(): void {
  localStorage.removeItem(SESSION);
  dispatchEvent(new Event(SIGNED_OUT));
}

export function chooseOrg(org: string | null): void {
  if (org) localStorage.setItem(ORG, org);
  else localStorage.removeItem(ORG);
}
