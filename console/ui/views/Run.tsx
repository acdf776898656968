import { call, download } from "../api";
import { count, duration, visible } from "../format";
import { useAction, useLoad } from "../hooks";
import { Heading, Loaded, Problem, Section, Time } from "../parts/basics";
import { Code } from "../parts/Code";
import { StatusBadge, whoRan } from "../parts/RunRows";
import { Timeline } from "../parts/Timeline";
import { Json, Value } from "../parts/Value";
import type { Run as Record } from "../types";

function Files({ paths, isOwn }: { paths: string[]; isOwn: boolean }) {
  const { failure, act } = useAction();
  const note = isOwn ? "As they are now in the workspace." : "They are private to whoever ran it.";
  return (
    <Section title="Files" aside={<span class="faint">{note}</span>}>
      <Problem failure={failure} />
      <ul class="card rows">
        {paths.map((path) => (
          <li key={path} class="row">
            <code class="main">{visible(path)}</code>
            {isOwn && <button onClick={() => act(() => download(path))}>Download</button>}
          </li>
        ))}
      </ul>
    </Section>
  );
}

function Facts({ run }: { run: Record }) {
  return (
    <>
      <Time at={run.started_at} />
      <span>{whoRan(run)}</span>
      <span>{duration(run.duration_ms)}</span>
      <span>
        {count(run.calls_total, "call")}, {count(run.writes, "write")}
      </span>
      {run.snippet && (
        <a href={`#/snippets/${run.snippet}`}>
          {run.snippet}, version {run.snippet_version}
        </a>
      )}
    </>
  );
}

function Parts({ run, search, me }: { run: Record; search: string; me: string }) {
  return (
    <>
      <Problem failure={run.error} />
      {run.status === "lost" && (
        <p class="notice warn">Its process stopped. It may have made calls after those listed.</p>
      )}
      {run.warnings?.map(({ line, message }, at) => (
        <p key={at} class="notice warn">
          Line {line}: {visible(message)}
        </p>
      ))}
      <Section title="Code">
        {run.code === null ? (
          <p class="faint">It is not kept, since it may hold a secret.</p>
        ) : (
          <Code code={run.code} marked={run.error?.line} />
        )}
      </Section>
      {run.input !== undefined && JSON.stringify(run.input) !== "{}" && (
        <Section title="Input">
          <Json value={run.input} />
        </Section>
      )}
      {run.value !== null && (
        <Section
          title="Value"
          aside={run.value_truncated && <span class="faint">Only its start is kept.</span>}
        >
          <Value value={run.value} />
        </Section>
      )}
      {run.files.length > 0 && <Files paths={run.files} isOwn={run.principal_id === me} />}
      {run.calls.length > 0 && <Timeline calls={run.calls} search={search} />}
      {run.logs.length > 0 && (
        <Section title="Logs">
          <pre class="card text">
            {run.logs.map(({ level, line }, at) => (
              <span key={at} class={`log-${level}`}>{`${visible(line)}\n`}</span>
            ))}
          </pre>
        </Section>
      )}
    </>
  );
}

export function Run({ id, search, me }: { id: string; search: string; me: string }) {
  const run = useLoad(
    id,
    () => call("runs.get", { run_id: id }),
    ({ status }) => (status === "running" || status === "paused" ? 1000 : undefined),
  );
  return (
    <>
      <Heading title={id} back={["Runs", "#/runs"]} about={run.data && <Facts run={run.data} />}>
        {run.data && <StatusBadge status={run.data.status} />}
      </Heading>
      <Loaded from={run}>{(record) => <Parts run={record} search={search} me={me} />}</Loaded>
    </>
  );
}
