-- Each version of a saved snippet. The latest is the one that runs.
-- `rights` is what its saver could write. `last_minute` is set while its approved schedule stands.
CREATE TABLE snippets (
  org_id TEXT NOT NULL,
  name TEXT NOT NULL,
  version BIGINT NOT NULL,
  is_latest BIGINT NOT NULL,
  description TEXT NOT NULL,
  saved_by TEXT NOT NULL,
  saved_at BIGINT NOT NULL,
  rights TEXT NOT NULL,
  last_minute BIGINT,
  schedule TEXT,
  input_schema TEXT,
  code TEXT NOT NULL,
  PRIMARY KEY (org_id, name, version)
);
CREATE INDEX scheduled_snippets ON snippets (last_minute) WHERE last_minute IS NOT NULL;

ALTER TABLE approvals ADD COLUMN run_id TEXT;
