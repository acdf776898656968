import { useState } from "preact/hooks";
import { call } from "../api";
import { isRecord, visible } from "../format";
import { useAction, useLoad, type Loading } from "../hooks";
import { Empty, Heading, Loaded, Problem, Time } from "../parts/basics";
import { Changes } from "../parts/Changes";
import { Code } from "../parts/Code";
import { Json } from "../parts/Value";
import type { Approval } from "../types";

/** A source's arguments can have any shape, so only runcell's own operations get a layout. */
const DEPLOYS = ["project.apply", "up"];

function Detail({ approval: { operation, detail } }: { approval: Approval }) {
  if (isRecord(detail) && operation === "snippets.save" && typeof detail.code === "string") {
    const { code, ...rest } = detail;
    return (
      <>
        <h3>Snippet</h3>
        <Json value={rest} />
        <h3>Code that would run</h3>
        <Code code={code} />
      </>
    );
  }
  if (isRecord(detail) && DEPLOYS.includes(operation) && isRecord(detail.diff)) {
    const warnings = Array.isArray(detail.warnings) ? detail.warnings.map(String) : [];
    return (
      <>
        <h3>Changes to {String(detail.project_id)}</h3>
        {warnings.map((warning) => (
          <p key={warning} class="notice warn">
            {visible(warning)}
          </p>
        ))}
        <Changes diff={detail.diff} />
        <details>
          <summary>The whole plan</summary>
          <Json value={detail} />
        </details>
      </>
    );
  }
  return (
    <>
      <h3>Arguments</h3>
      <Json value={detail} />
    </>
  );
}

function Origin({ runId }: { runId: string }) {
  const { data: run } = useLoad(
    runId,
    () => call("runs.get", { run_id: runId }),
    () => undefined,
  );
  if (!run) return null;
  return (
    <>
      <h3>
        Code of <a href={`#/runs/${runId}`}>the run that asks</a>
      </h3>
      {run.code === null ? (
        <p class="faint">It is not kept, since it may hold a secret.</p>
      ) : (
        <Code code={run.code} />
      )}
    </>
  );
}

interface CardProps {
  approval: Approval;
  onDecided: (approve: boolean) => void;
}

function Card({ approval, onDecided }: CardProps) {
  const { isBusy, failure, act } = useAction();
  const decide = (approve: boolean) => (event: MouseEvent) => {
    // The second click of two would land on the next call.
    if (event.detail > 1) return;
    void act(async () => {
      await call("approvals.decide", { approval_id: approval.id, approve });
      onDecided(approve);
    });
  };
  return (
    <article class="card approval" aria-label={approval.operation}>
      <header>
        <h2 class="mono">{visible(approval.operation)}</h2>
        <p class="facts">
          <span>Asked by {approval.requested_by}</span>
          <Time at={approval.created_at} />
          <span>
            Expires <Time at={approval.expires_at} />
          </span>
        </p>
        <p>{approval.reason}</p>
      </header>
      <Detail approval={approval} />
      {approval.run_id && <Origin runId={approval.run_id} />}
      <Problem failure={failure} />
      <div class="actions">
        <button class="primary" disabled={isBusy} onClick={decide(true)}>
          Approve
        </button>
        <button class="danger" disabled={isBusy} onClick={decide(false)}>
          Reject
        </button>
      </div>
    </article>
  );
}

/** With `id`, only that one. */
export function Approvals({ waiting, id }: { waiting: Loading<Approval[]>; id?: string }) {
  const [news, setNews] = useState<string>();
  function report(approval: Approval, approve: boolean) {
    const verdict = approve ? "Approved" : "Rejected";
    setNews(
      `${verdict}: ${approval.operation}. Tell the agent to carry on, or run the snippet again.`,
    );
    waiting.reload();
  }
  const none = id ? (
    <Empty title="This one no longer waits">
      It has been decided, has expired, or is in another org. <a href="#/approvals">See all</a>.
    </Empty>
  ) : (
    <Empty title="Nothing waits for you" command={'[policy]\nask = ["shop.refunds.*"]'}>
      A call appears here when the policy has a person approve it. Name such calls in runcell.toml:
    </Empty>
  );
  return (
    <>
      <Heading title="Approvals" back={id ? ["All approvals", "#/approvals"] : undefined} />
      <div role="status">{news && <p class="notice good">{news}</p>}</div>
      <Loaded from={waiting}>
        {(approvals) => {
          const shown = approvals.filter((approval) => !id || approval.id === id);
          if (shown.length === 0) return !(id && news) && none;
          return shown.map((approval) => (
            <Card
              key={approval.id}
              approval={approval}
              onDecided={(approve) => report(approval, approve)}
            />
          ));
        }}
      </Loaded>
    </>
  );
}
