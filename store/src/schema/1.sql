-- Times are milliseconds since 1970. Flags are 0 or 1.

CREATE TABLE orgs (id TEXT PRIMARY KEY, tier TEXT NOT NULL, created_at BIGINT NOT NULL);

-- A token or a wallet. `proof` is the token's SHA-256, or the wallet's address in lower case.
CREATE TABLE principals (
  id TEXT PRIMARY KEY, kind TEXT NOT NULL, proof TEXT NOT NULL UNIQUE, display_name TEXT,
  created_at BIGINT NOT NULL, expires_at BIGINT, revoked_at BIGINT
);
CREATE TABLE memberships (
  principal_id TEXT NOT NULL REFERENCES principals, org_id TEXT NOT NULL REFERENCES orgs, role TEXT NOT NULL,
  PRIMARY KEY (principal_id, org_id)
);

-- `revision` goes up with each change to what the project's hosting depends on.
CREATE TABLE projects (
  id TEXT PRIMARY KEY, org_id TEXT NOT NULL REFERENCES orgs, name TEXT NOT NULL, created_at BIGINT NOT NULL,
  idempotency_key TEXT, active_release_id TEXT, revision BIGINT NOT NULL DEFAULT 0,
  UNIQUE (org_id, idempotency_key)
);
CREATE TABLE subdomains (name TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE);
CREATE INDEX subdomains_by_project ON subdomains (project_id);

-- `generation` orders activations, and is null before the first. `state` is null once the release has expired.
CREATE TABLE releases (
  id TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, parent_id TEXT,
  generation BIGINT, manifest_digest TEXT NOT NULL, summary TEXT NOT NULL, created_by TEXT NOT NULL,
  created_at BIGINT NOT NULL, activated_at BIGINT, state TEXT
);
CREATE INDEX releases_by_project ON releases (project_id, generation);

-- `last_generation` is null while the active release uses the content, and else the last generation that did, or 0.
CREATE TABLE content (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, sha256 TEXT NOT NULL, size BIGINT NOT NULL,
  last_generation BIGINT, uploaded_at BIGINT NOT NULL,
  PRIMARY KEY (project_id, sha256)
);
CREATE INDEX unused_content ON content (project_id, last_generation) WHERE last_generation IS NOT NULL;

CREATE TABLE operations (
  id TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, plan_id TEXT NOT NULL,
  status TEXT NOT NULL, base_release_id TEXT, release_id TEXT, manifest_digest TEXT NOT NULL, idempotency_key TEXT,
  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL, events TEXT NOT NULL, error TEXT, result TEXT, request TEXT
);
CREATE INDEX operations_by_project ON operations (project_id, created_at);
CREATE INDEX operations_by_plan ON operations (plan_id);
CREATE INDEX operations_by_status ON operations (status);

CREATE TABLE secrets (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, name TEXT NOT NULL, sealed TEXT NOT NULL,
  by_person BIGINT NOT NULL, updated_at BIGINT NOT NULL,
  PRIMARY KEY (project_id, name)
);

CREATE TABLE assets (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, name TEXT NOT NULL, sha256 TEXT NOT NULL,
  size BIGINT NOT NULL, content_type TEXT NOT NULL, visibility TEXT NOT NULL, updated_at BIGINT NOT NULL,
  PRIMARY KEY (project_id, name)
);
CREATE INDEX assets_by_content ON assets (project_id, sha256);

CREATE TABLE backups (
  id TEXT PRIMARY KEY, project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, reason TEXT NOT NULL,
  created_at BIGINT NOT NULL
);

-- `position` is in microseconds, and keeps the lines of one request in order.
CREATE TABLE logs (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, function_name TEXT NOT NULL,
  position BIGINT NOT NULL, request_id TEXT NOT NULL, level TEXT NOT NULL, message TEXT NOT NULL
);
CREATE INDEX logs_by_function ON logs (project_id, function_name, position);

-- `last_minute` is the latest tick that a process has claimed.
CREATE TABLE schedules (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE, function_name TEXT NOT NULL, name TEXT NOT NULL,
  definition TEXT NOT NULL, last_minute BIGINT NOT NULL,
  PRIMARY KEY (project_id, function_name, name)
);

-- `heartbeat` is set while a paused run waits on the approval, and `result` once that run has more to say.
CREATE TABLE approvals (
  id TEXT PRIMARY KEY, org_id TEXT NOT NULL, principal_id TEXT NOT NULL, operation TEXT NOT NULL,
  reason TEXT NOT NULL, detail TEXT NOT NULL, digest TEXT NOT NULL, status TEXT NOT NULL, created_at BIGINT NOT NULL,
  expires_at BIGINT NOT NULL, resumed BIGINT NOT NULL DEFAULT 0, heartbeat BIGINT, calls TEXT, result TEXT
);

-- Used only where replicas share the store.
CREATE TABLE results (
  id TEXT PRIMARY KEY, principal_id TEXT NOT NULL, org_id TEXT NOT NULL, position BIGINT NOT NULL,
  size BIGINT NOT NULL, kind TEXT NOT NULL, json TEXT NOT NULL
);
CREATE INDEX results_by_principal ON results (principal_id, position);
