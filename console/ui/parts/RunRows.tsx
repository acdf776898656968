import { count, duration, visible } from "../format";
import type { RunStatus, RunSummary } from "../types";
import { Badge, Time, type Tone } from "./basics";

const LOOKS: Record<RunStatus, [Tone, string]> = {
  ok: ["good", "Done"],
  error: ["bad", "Failed"],
  running: ["busy", "Running"],
  paused: ["warn", "Waiting"],
  cancelled: ["plain", "Cancelled"],
  lost: ["warn", "Lost"],
};

export function StatusBadge({ status }: { status: RunStatus }) {
  const [tone, label] = LOOKS[status];
  return <Badge tone={tone}>{label}</Badge>;
}

export function whoRan(run: RunSummary): string {
  const who = run.principal_name ?? run.principal_id;
  return run.scheduled ? `${who}, on schedule` : who;
}

/** `search` is carried to the run's page, which then shows the calls that have it. */
export function RunRows({ runs, search }: { runs: RunSummary[]; search?: string }) {
  const query = search ? `?${new URLSearchParams({ search })}` : "";
  return (
    <ul class="card rows">
      {runs.map((run) => (
        <li key={run.run_id}>
          <a class="row" href={`#/runs/${run.run_id}${query}`}>
            <span class="lead">
              <StatusBadge status={run.status} />
            </span>
            <span class="main">
              <span class="title mono">
                {run.snippet ?? (visible(run.title) || "Code not kept")}
              </span>
              <span class="facts">
                <Time at={run.started_at} />
                <span>{whoRan(run)}</span>
                <span>{duration(run.duration_ms)}</span>
                {run.calls_total > 0 && (
                  <span>
                    {count(run.calls_total, "call")} to {run.sources.join(", ")}
                  </span>
                )}
                {run.error_code && <span class="bad">{run.error_code}</span>}
              </span>
            </span>
            {run.writes > 0 && <Badge tone="warn">{count(run.writes, "write")}</Badge>}
          </a>
        </li>
      ))}
    </ul>
  );
}
