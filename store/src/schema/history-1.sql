-- `position` is when the run began, in microseconds. `seen_at` is when its process last wrote the row.
-- `sources` is their names with a space on each side. `size` is 0 until the run has ended.
CREATE TABLE runs (
  id TEXT PRIMARY KEY,
  org_id TEXT NOT NULL,
  principal_id TEXT NOT NULL,
  position BIGINT NOT NULL,
  seen_at BIGINT NOT NULL,
  duration_ms BIGINT NOT NULL,
  status TEXT NOT NULL,
  error_code TEXT,
  snippet TEXT,
  scheduled BIGINT NOT NULL,
  calls_total BIGINT NOT NULL,
  writes BIGINT NOT NULL,
  sources TEXT NOT NULL,
  size BIGINT NOT NULL,
  title TEXT NOT NULL,
  detail TEXT NOT NULL
);
CREATE INDEX runs_by_time ON runs (position);
CREATE INDEX runs_that_wrote ON runs (position) WHERE writes > 0;
CREATE INDEX runs_of_snippets ON runs (snippet, position) WHERE snippet IS NOT NULL;

-- The bytes of the runs that wrote, and of the others.
CREATE TABLE run_sizes (wrote BIGINT PRIMARY KEY, bytes BIGINT NOT NULL);
INSERT INTO run_sizes (wrote, bytes) VALUES (0, 0), (1, 0);

-- A store that replicas share has these already.
CREATE TABLE IF NOT EXISTS results (
  id TEXT PRIMARY KEY, principal_id TEXT NOT NULL, org_id TEXT NOT NULL, position BIGINT NOT NULL,
  size BIGINT NOT NULL, kind TEXT NOT NULL, json TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS results_by_principal ON results (principal_id, position);
