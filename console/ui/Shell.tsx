// The frame around the views, for someone who is signed in.

import { useEffect, useRef } from "preact/hooks";
import { all, chooseOrg, signOut } from "./api";
import { useListener, useLoad, useRoute, type Loading, type Route } from "./hooks";
import { Empty, Problem } from "./parts/basics";
import type { Approval, Failure, Whoami } from "./types";
import { Approvals } from "./views/Approvals";
import { Project, Projects } from "./views/Projects";
import { Run } from "./views/Run";
import { Runs } from "./views/Runs";
import { Snippet, Snippets } from "./views/Snippets";
import { Source, Sources } from "./views/Sources";

/** Each view's name in an address, its label, and the outline of its icon. */
const VIEWS = [
  ["approvals", "Approvals", "M12 3l7 3v5c0 4.5-3 8-7 10-4-2-7-5.5-7-10V6zM9 12l2 2 4-4"],
  ["runs", "Runs", "M3 12h4l3-7 4 14 3-7h4"],
  ["sources", "Sources", "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4"],
  ["snippets", "Snippets", "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14"],
  ["projects", "Projects", "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9"],
] as const;

interface ViewProps {
  route: Route;
  waiting: Loading<Approval[]>;
  who: Whoami;
}

function View({ route: { view, id, query }, waiting, who }: ViewProps) {
  const search = query.get("search") ?? "";
  switch (view || "runs") {
    case "approvals":
      return <Approvals waiting={waiting} id={id} />;
    case "runs":
      return id ? <Run id={id} search={search} me={who.principal.id} /> : <Runs query={query} />;
    case "sources":
      return id ? <Source name={id} /> : <Sources />;
    case "snippets":
      return id ? <Snippet name={id} /> : <Snippets />;
    case "projects":
      return id ? <Project id={id} /> : <Projects />;
    default:
      return <Empty title="There is no such page">Choose one from the menu.</Empty>;
  }
}

function Person({ who: { principal, memberships, org_id } }: { who: Whoami }) {
  function switchTo(org: string) {
    chooseOrg(org);
    location.reload();
  }
  return (
    <div class="person">
      {memberships.length > 1 && (
        <select
          aria-label="Org"
          value={org_id ?? ""}
          onChange={(event) => switchTo(event.currentTarget.value)}
        >
          {memberships.map((own) => (
            <option key={own.org_id}>{own.org_id}</option>
          ))}
        </select>
      )}
      <span class="faint">{principal.display_name ?? principal.id}</span>
      <button onClick={signOut}>Sign out</button>
    </div>
  );
}

/** `/` goes to the search box, and a digit to that view. */
function onShortcut(event: KeyboardEvent) {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const view = VIEWS[Number(event.key) - 1];
  if (view) location.hash = `#/${view[0]}`;
  if (event.key !== "/") return;
  event.preventDefault();
  document.querySelector<HTMLElement>("input[type=search]")?.focus();
}

/** `news` is a failure from before the page was shown. */
export function Shell({ who, news }: { who: Whoami; news?: Failure }) {
  const route = useRoute();
  const current = route.view || "runs";
  const waiting = useLoad("", () => all("approvals.list", (page) => page.approvals), 1500);
  const count = waiting.data?.length ?? 0;
  const main = useRef<HTMLElement>(null);
  useListener("keydown", onShortcut);
  useEffect(() => main.current?.focus({ preventScroll: true }), [route]);
  useEffect(() => scrollTo(0, 0), [route]);
  useEffect(() => {
    const label = VIEWS.find(([name]) => name === current)?.[1] ?? "";
    document.title = `${count ? `(${count}) ` : ""}${label} · runcell`;
  }, [current, count]);
  return (
    <div class="shell">
      <a class="brand" href="#/runs">
        <img src="/console/icon.svg" alt="" width="24" height="24" />
        runcell
      </a>
      <nav aria-label="Views">
        {VIEWS.map(([name, label, outline], at) => (
          <a
            key={name}
            href={`#/${name}`}
            aria-current={name === current ? "page" : undefined}
            aria-keyshortcuts={String(at + 1)}
          >
            <svg viewBox="0 0 24 24" aria-hidden="true">
              <path d={outline} />
            </svg>
            {label}
            {name === "approvals" && count > 0 && <b class="count">{count}</b>}
          </a>
        ))}
      </nav>
      <Person who={who} />
      <main ref={main} tabIndex={-1}>
        {current === "sources" && <Problem failure={news} />}
        <View key={`${current}/${route.id}`} route={route} waiting={waiting} who={who} />
      </main>
    </div>
  );
}
