import { useEffect, useRef, useState } from "preact/hooks";
import { all, call } from "../api";
import { visible, webAddress } from "../format";
import { useAction, useLoad } from "../hooks";
import { Badge, Empty, Heading, Loaded, Problem, Section, Time } from "../parts/basics";
import { Changes } from "../parts/Changes";
import type { Project as Described, Release } from "../types";

const KEEPS_MIGRATIONS = "MIGRATIONS_NOT_REVERSIBLE";

function Site({ project }: { project: Described }) {
  return (
    <a href={webAddress(project.site_url)} target="_blank" rel="noreferrer">
      {project.site_url}
    </a>
  );
}

export function Projects() {
  const projects = useLoad("", () => all("projects.list", (page) => page.projects), 5000);
  return (
    <>
      <Heading title="Projects" />
      <Loaded from={projects}>
        {(items) =>
          items.length === 0 ? (
            <Empty title="Nothing is deployed" command="runcell up my-site --yes">
              Ship a folder that has an index.html or a run402.json:
            </Empty>
          ) : (
            <ul class="card rows">
              {items.map((project) => (
                <li key={project.id} class="row">
                  <span class="lead">
                    {project.active_release_id ? (
                      <Badge tone="good">Live</Badge>
                    ) : (
                      <Badge>Empty</Badge>
                    )}
                  </span>
                  <span class="main">
                    <a class="title" href={`#/projects/${project.id}`}>
                      {project.name}
                    </a>
                    <span class="facts">
                      <Site project={project} />
                      <span>
                        Made <Time at={project.created_at} />
                      </span>
                    </span>
                  </span>
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
    </>
  );
}

interface RollbackProps {
  projectId: string;
  release: Release;
  onClose: () => void;
}

function Rollback({ projectId, release, onClose }: RollbackProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  const target = { project_id: projectId, release_id: release.release_id };
  const plan = useLoad("", () => call("project.apply.rollback", { ...target, plan_only: true }));
  const kept = plan.data?.migrations_kept ?? [];
  const { isBusy, failure, act } = useAction();
  async function rollBack() {
    const allow_warning_codes = kept.length > 0 ? [KEEPS_MIGRATIONS] : [];
    await call("project.apply.rollback", { ...target, allow_warning_codes, confirm: true });
    dialog.current?.close();
  }
  return (
    <dialog ref={dialog} class="card" aria-label="Roll back" onClose={onClose}>
      <div class="stack">
        <h2>Roll back to {release.release_id}?</h2>
        <p>The site, functions and routes go back. The database, assets and secrets stay.</p>
        {kept.length > 0 && <p class="notice warn">These migrations stay: {kept.join(", ")}.</p>}
        <Loaded from={plan}>{({ diff }) => <Changes diff={diff} />}</Loaded>
        <Problem failure={failure} />
        <div class="actions">
          <button onClick={() => dialog.current?.close()}>Cancel</button>
          <button class="danger" disabled={isBusy || !plan.data} onClick={() => act(rollBack)}>
            Roll back
          </button>
        </div>
      </div>
    </dialog>
  );
}

function Releases({ projectId }: { projectId: string }) {
  const list = () => call("project.apply.listReleases", { project_id: projectId, limit: 50 });
  const page = useLoad(projectId, list, 3000);
  const [chosen, setChosen] = useState<Release>();
  function close() {
    setChosen(undefined);
    page.reload();
  }
  const row = (release: Release) => (
    <li key={release.release_id} class="row">
      <span class="lead">
        {release.status === "active" ? <Badge tone="good">Live</Badge> : <Badge>Earlier</Badge>}
      </span>
      <span class="main">
        <span class="title">{release.summary}</span>
        <span class="facts">
          <Time at={release.created_at} />
          <span>{release.created_by}</span>
          <span class="mono">{release.release_id}</span>
        </span>
      </span>
      {release.status === "superseded" && (
        <button
          aria-label={`Roll back to ${release.release_id}`}
          onClick={() => setChosen(release)}
        >
          Roll back
        </button>
      )}
    </li>
  );
  return (
    <Section title="Releases">
      <Loaded from={page}>
        {({ releases }) =>
          releases.length > 0 ? (
            <ul class="card rows">{releases.map(row)}</ul>
          ) : (
            <p class="faint">There is none yet. Run `runcell up` in the app's folder.</p>
          )
        }
      </Loaded>
      {chosen && <Rollback projectId={projectId} release={chosen} onClose={close} />}
    </Section>
  );
}

function Logs({ projectId }: { projectId: string }) {
  const tail = () => call("functions.logs", { project_id: projectId, tail: 100 });
  return (
    <Section title="Logs">
      <Loaded from={useLoad(projectId, tail, 2000)}>
        {({ logs }) =>
          logs.length === 0 ? (
            <p class="faint">What its functions log appears here.</p>
          ) : (
            <pre class="card text">
              {logs.map(({ timestamp, function: name, level, message }, at) => (
                <span key={at} class={`log-${level}`}>
                  <span class="faint">{`${new Date(timestamp).toLocaleTimeString()} ${name}  `}</span>
                  {`${visible(message)}\n`}
                </span>
              ))}
            </pre>
          )
        }
      </Loaded>
    </Section>
  );
}

export function Project({ id }: { id: string }) {
  const project = useLoad(id, () => call("projects.get", { project_id: id }));
  const about = project.data && (
    <>
      <Site project={project.data} />
      <span class="mono">{id}</span>
    </>
  );
  return (
    <>
      <Heading title={project.data?.name ?? id} back={["Projects", "#/projects"]} about={about} />
      <Loaded from={project}>
        {() => (
          <>
            <Releases projectId={id} />
            <Logs projectId={id} />
          </>
        )}
      </Loaded>
    </>
  );
}
