// Signing in to a source, in a tab of its own.

import { call, post } from "./api";
import { webAddress } from "./format";

const PENDING = "runcell.signingIn";

export async function beginSignIn(source: string): Promise<void> {
  // A tab that opens after a wait would be blocked.
  const tab = open("about:blank");
  try {
    const { url, ticket } = await post<{ url: string; ticket?: string }>("sign-in", { source });
    const address = webAddress(url);
    if (!address) throw new Error("The source gave no web address to sign in at.");
    // A team server sends the browser back to this page, which then needs the ticket.
    if (ticket) localStorage.setItem(PENDING, JSON.stringify({ source, ticket }));
    if (tab) tab.opener = null;
    (tab ?? window).location.assign(address);
  } catch (error) {
    tab?.close();
    throw error;
  }
}

export async function finishSignIn(): Promise<void> {
  const address = location.href;
  history.replaceState(null, "", "/console#/sources");
  const pending = localStorage.getItem(PENDING);
  localStorage.removeItem(PENDING);
  if (!pending) throw new Error("No sign-in was begun in this browser. Start again.");
  await call("runcell.finishSignIn", { ...JSON.parse(pending), address });
}
