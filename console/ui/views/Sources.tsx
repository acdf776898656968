import { useState } from "preact/hooks";
import { call, post } from "../api";
import { count } from "../format";
import { useAction, useListener, useLoad, type Loading } from "../hooks";
import { Badge, Empty, Heading, Loaded, Problem, Search, type Tone } from "../parts/basics";
import { Limited } from "../parts/Limited";
import { beginSignIn } from "../source-sign-in";
import type { Effect, SourceReport } from "../types";

const KINDS: Record<string, string> = {
  openapi: "API",
  mcp: "MCP",
  graphql: "GraphQL",
  sql: "SQL",
};
const EFFECTS: Record<Effect, Tone> = { read: "plain", write: "warn", destructive: "bad" };

function useSource(name: string): Loading<SourceReport> {
  const report = useLoad(
    name,
    () => call("runcell.checkSource", { source: name }),
    ({ state, signed_in }) => (state === "ok" && signed_in !== false ? undefined : 3000),
  );
  useListener("focus", report.reload);
  return report;
}

function Health({ report }: { report?: SourceReport }) {
  if (!report) return <Badge tone="busy">Checking</Badge>;
  if (report.state === "needs_sign_in") return <Badge tone="warn">Signed out</Badge>;
  if (report.state === "down") return <Badge tone="bad">Down</Badge>;
  return <Badge tone="good">{report.signed_in ? "Signed in" : "Healthy"}</Badge>;
}

function Account({ name, report }: { name: string; report: Loading<SourceReport> }) {
  const { isBusy, failure, act } = useAction();
  const signedIn = report.data?.signed_in ?? null;
  if (signedIn === null) return null;
  const signOut = () => call("runcell.signOut", { source: name }).then(report.reload);
  return (
    <>
      <button
        class={report.data?.state === "needs_sign_in" ? "primary" : ""}
        aria-label={signedIn ? `Sign out of ${name}` : `Sign in to ${name}`}
        disabled={isBusy}
        onClick={() => act(signedIn ? signOut : () => beginSignIn(name))}
      >
        {signedIn ? "Sign out" : "Sign in"}
      </button>
      <Problem failure={failure} />
    </>
  );
}

function Row({ name, kind }: { name: string; kind: string }) {
  const report = useSource(name);
  const { data, failure } = report;
  return (
    <li class="row">
      <span class="lead">
        <Health report={data} />
      </span>
      <span class="main">
        <a class="title" href={`#/sources/${name}`}>
          {name}
        </a>
        <span class="facts">
          <span>{KINDS[kind]}</span>
          {data?.state === "ok" && <span>{count(data.operations.length, "operation")}</span>}
          {data?.state !== "needs_sign_in" && <span>{data?.message ?? failure?.message}</span>}
        </span>
      </span>
      <Account name={name} report={report} />
    </li>
  );
}

export function Sources() {
  const sources = useLoad("", () => post<[kind: string, name: string][]>("sources"), 3000);
  return (
    <>
      <Heading title="Sources" />
      <Loaded from={sources}>
        {(all) =>
          all.length === 0 ? (
            <Empty title="No source is connected" command="runcell add shop openapi.yaml">
              Add an API, an MCP server or a database, and it appears here:
            </Empty>
          ) : (
            <ul class="card rows">
              {all.map(([kind, name]) => (
                <Row key={name} name={name} kind={kind} />
              ))}
            </ul>
          )
        }
      </Loaded>
    </>
  );
}

function Operations({ operations }: Pick<SourceReport, "operations">) {
  const [wanted, setWanted] = useState("");
  const matching = operations.filter(({ path, summary, effect }) =>
    `${path} ${summary} ${effect}`.toLowerCase().includes(wanted.toLowerCase()),
  );
  return (
    <>
      <div class="filters">
        <Search label="Find an operation" value={wanted} onChange={setWanted} />
      </div>
      {matching.length === 0 && <Empty title="No operation matches">Try other words.</Empty>}
      <Limited items={matching}>
        {(shown) => (
          <ul class="card rows">
            {shown.map(({ path, summary, effect, allowed, needs_approval }) => (
              <li key={path} class="row">
                <span class="lead">
                  <Badge tone={EFFECTS[effect]}>{effect}</Badge>
                </span>
                <span class="main">
                  <span class="title mono">{path}</span>
                  <span class="facts">{summary}</span>
                </span>
                {!allowed && <Badge>not allowed</Badge>}
                {allowed && needs_approval && <Badge tone="busy">needs approval</Badge>}
              </li>
            ))}
          </ul>
        )}
      </Limited>
    </>
  );
}

export function Source({ name }: { name: string }) {
  const report = useSource(name);
  return (
    <>
      <Heading title={name} back={["Sources", "#/sources"]} about={report.data?.message}>
        <Health report={report.data} />
        <Account name={name} report={report} />
      </Heading>
      <Loaded from={report}>
        {({ operations }) => operations.length > 0 && <Operations operations={operations} />}
      </Loaded>
    </>
  );
}
