// Signs the browser in, and shows the console.

import { render } from "preact";
import { SIGNED_OUT, call, chooseOrg, failureOf, signIn } from "./api";
import { useListener, useLoad } from "./hooks";
import { Problem } from "./parts/basics";
import { Shell } from "./Shell";
import { finishSignIn } from "./source-sign-in";
import type { Failure, Whoami } from "./types";
import { SignIn } from "./views/SignIn";
import "./style/theme.css";
import "./style/layout.css";
import "./style/parts.css";

/** Someone in several orgs starts in the one that the link names, or else in the first. */
async function whoami(): Promise<Whoami> {
  const linked = new URLSearchParams(location.search).get("org");
  if (linked) chooseOrg(linked);
  const who = await call("orgs.whoami");
  if (linked) history.replaceState(null, "", `/console${location.hash}`);
  const first = who.memberships[0];
  if (who.org_id || !first) return who;
  chooseOrg(first.org_id);
  return call("orgs.whoami");
}

function App({ news }: { news?: Failure }) {
  const { data: who, failure, reload } = useLoad("", whoami);
  const isSignedOut = failure?.code === "UNAUTHENTICATED";
  useListener(SIGNED_OUT, () => who && !isSignedOut && reload());
  // Another tab has signed in or out.
  useListener("storage", ({ key }: StorageEvent) => key === "runcell.session" && reload());
  // A new link has been opened in this tab.
  useListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
  if (isSignedOut) return <SignIn refusal={news ?? failure} onSignedIn={reload} />;
  return who ? <Shell who={who} news={news} /> : <Problem failure={failure} />;
}

/** Does what the address was opened for. */
async function arrive(): Promise<void> {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (location.pathname.endsWith("/callback")) return finishSignIn();
  if (!code) return;
  history.replaceState(null, "", "/console");
  await signIn(code);
}

const news = await arrive().then(() => undefined, failureOf);
render(<App news={news} />, document.body);
