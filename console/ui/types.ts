// What the operations give, as far as the page reads it.

export interface Page {
  has_more: boolean;
  next_offset: number | null;
}

export interface Failure {
  code: string;
  message: string;
  line?: number;
  next_actions?: { why: string; command?: string }[];
}

export interface Whoami {
  principal: { id: string; type: string; display_name: string | null };
  memberships: { org_id: string; role: string }[];
  org_id: string | null;
}

export interface Approval {
  id: string;
  run_id?: string;
  requested_by: string;
  operation: string;
  reason: string;
  detail: unknown;
  created_at: string;
  expires_at: string;
}

export type RunStatus = "running" | "paused" | "ok" | "error" | "cancelled" | "lost";

export interface RunSummary {
  run_id: string;
  principal_id: string;
  principal_name: string | null;
  started_at: string;
  duration_ms: number;
  status: RunStatus;
  error_code: string | null;
  snippet: string | null;
  scheduled: boolean;
  title: string;
  calls_total: number;
  writes: number;
  sources: string[];
}

export interface Call {
  path: string;
  started_ms: number;
  duration_ms: number;
  ok: boolean;
  code?: string;
  write?: boolean;
  arguments?: unknown;
}

export interface Run extends RunSummary {
  code: string | null;
  input?: unknown;
  snippet_version?: number;
  value: unknown;
  value_truncated?: boolean;
  error?: Failure;
  warnings?: { line: number; message: string }[];
  logs: { level: string; line: string }[];
  calls: Call[];
  files: string[];
}

export type Effect = "read" | "write" | "destructive";

export interface SourceReport {
  state: "ok" | "needs_sign_in" | "down";
  message: string;
  signed_in: boolean | null;
  operations: {
    path: string;
    summary: string;
    effect: Effect;
    allowed: boolean;
    needs_approval: boolean;
  }[];
}

export interface Schedule {
  cron: string;
  timezone?: string;
  input?: unknown;
}

export interface Property {
  type?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
}

export interface SavedSnippet {
  name: string;
  version: number;
  description: string;
  saved_by: string;
  saved_at: string;
  schedule: Schedule | null;
  input_schema: { properties?: Record<string, Property>; required?: string[] } | null;
}

export interface Snippet extends SavedSnippet {
  code: string;
  versions: { version: number; saved_by: string; saved_at: string }[];
}

export interface Project {
  id: string;
  name: string;
  created_at: string;
  active_release_id: string | null;
  site_url: string;
}

export interface Release {
  release_id: string;
  status: "active" | "superseded" | "expired";
  summary: string;
  created_by: string;
  created_at: string;
}

export interface Changes {
  added?: string[];
  changed?: string[];
  removed?: string[];
  new?: string[];
}

export type Diff = { summary?: string } & Record<string, unknown>;

export interface LogLine {
  timestamp: string;
  function: string;
  level: string;
  message: string;
}

/** Each operation that the page calls, and its result. */
export interface Operations {
  "approvals.decide": Approval;
  "approvals.list": Page & { approvals: Approval[] };
  "functions.logs": { logs: LogLine[] };
  "orgs.whoami": Whoami;
  "project.apply.listReleases": Page & { releases: Release[] };
  "project.apply.rollback": { diff: Diff; migrations_kept: string[] };
  "projects.get": Project;
  "projects.list": Page & { projects: Project[] };
  "runcell.checkSource": SourceReport;
  "runcell.finishSignIn": unknown;
  "runcell.signOut": unknown;
  "runs.get": Run;
  "runs.list": Page & { runs: RunSummary[] };
  "snippets.get": Snippet;
  "snippets.list": Page & { snippets: SavedSnippet[] };
}
