import { useState } from "preact/hooks";
import { Refused, all, call, post } from "../api";
import { visible } from "../format";
import { useAction, useLoad } from "../hooks";
import { Badge, Empty, Heading, Loaded, Problem, Section, Time } from "../parts/basics";
import { Code } from "../parts/Code";
import { InputForm } from "../parts/InputForm";
import { Limited } from "../parts/Limited";
import { RunRows, StatusBadge } from "../parts/RunRows";
import type { Failure, SavedSnippet, Schedule, Snippet as Whole } from "../types";

const EXAMPLE = 'await r.snippets.save({ name: "weekly", description, code })';

function When({ schedule }: { schedule: Schedule | null }) {
  if (!schedule) return null;
  return (
    <span>
      Runs at <code>{schedule.cron}</code> {schedule.timezone ?? "UTC"}
    </span>
  );
}

function Row({ snippet }: { snippet: SavedSnippet }) {
  const { name, description, version, schedule } = snippet;
  const runs = useLoad(name, () => call("runs.list", { snippet: name, limit: 1 })).data?.runs;
  const last = runs?.[0];
  return (
    <li>
      <a class="row" href={`#/snippets/${name}`}>
        <span class="lead">
          {last ? <StatusBadge status={last.status} /> : runs && <Badge>No run seen</Badge>}
        </span>
        <span class="main">
          <span class="title">{name}</span>
          <span>{visible(description)}</span>
          <span class="facts">
            <span>Version {version}</span>
            <When schedule={schedule} />
            {last && (
              <span>
                Last ran <Time at={last.started_at} />
              </span>
            )}
          </span>
        </span>
      </a>
    </li>
  );
}

export function Snippets() {
  const snippets = useLoad("", () => all("snippets.list", (page) => page.snippets), 5000);
  return (
    <>
      <Heading title="Snippets" />
      <Loaded from={snippets}>
        {(items) =>
          items.length === 0 ? (
            <Empty title="No snippet is saved" command={EXAMPLE}>
              Ask your agent to save a job that you will want again, with a schedule if you like:
            </Empty>
          ) : (
            <Limited items={items}>
              {(shown) => (
                <ul class="card rows">
                  {shown.map((snippet) => (
                    <Row key={snippet.name} snippet={snippet} />
                  ))}
                </ul>
              )}
            </Limited>
          )
        }
      </Loaded>
    </>
  );
}

function Versions({ latest }: { latest: Whole }) {
  const [version, setVersion] = useState(latest.version);
  const chosen = useLoad(String(version), () =>
    call("snippets.get", { name: latest.name, version }),
  );
  const choice = (
    <select
      aria-label="Version"
      value={version}
      onChange={(event) => setVersion(Number(event.currentTarget.value))}
    >
      {latest.versions.map((one) => (
        <option key={one.version} value={one.version}>
          Version {one.version}, {new Date(one.saved_at).toLocaleString()}
        </option>
      ))}
    </select>
  );
  return (
    <Section title="Code" aside={choice}>
      {version !== latest.version && (
        <p class="notice warn">This is an earlier version. Run takes the latest.</p>
      )}
      <Loaded from={chosen}>{({ code }) => <Code code={code} />}</Loaded>
    </Section>
  );
}

export function Snippet({ name }: { name: string }) {
  const snippet = useLoad(name, () => call("snippets.get", { name }), 5000);
  const runs = useLoad(name, () => call("runs.list", { snippet: name, limit: 10 }), 2000);
  const { isBusy, failure, act } = useAction();
  async function run(input: object) {
    const result = await post<{ run_id?: string; error: Failure }>("run", { snippet: name, input });
    if (!result.run_id) throw new Refused(result.error);
    location.hash = `#/runs/${result.run_id}`;
  }
  const about = snippet.data && (
    <>
      <span>{visible(snippet.data.description)}</span>
      <When schedule={snippet.data.schedule} />
      <span>Saved by {snippet.data.saved_by}</span>
    </>
  );
  return (
    <>
      <Heading title={name} back={["Snippets", "#/snippets"]} about={about} />
      <Loaded from={snippet}>
        {(latest) => (
          <>
            <Problem failure={failure} />
            <InputForm
              schema={latest.input_schema}
              isBusy={isBusy}
              onRun={(read) => act(() => run(read()))}
            />
            <Versions key={latest.version} latest={latest} />
            <Section title="Last results">
              <Loaded from={runs}>
                {(page) =>
                  page.runs.length > 0 ? (
                    <RunRows runs={page.runs} />
                  ) : (
                    <p class="faint">It has not run yet.</p>
                  )
                }
              </Loaded>
            </Section>
          </>
        )}
      </Loaded>
    </>
  );
}
