-- The people who have signed up to a project's app.
CREATE TABLE app_users (
  project_id TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
  id TEXT NOT NULL,
  email TEXT NOT NULL,
  password_hash TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  PRIMARY KEY (project_id, id),
  UNIQUE (project_id, email)
);

-- `token_hash` is that of the one refresh token that still works.
CREATE TABLE app_sessions (
  id TEXT PRIMARY KEY,
  project_id TEXT NOT NULL,
  user_id TEXT NOT NULL,
  token_hash TEXT NOT NULL UNIQUE,
  signed_in_at BIGINT NOT NULL,
  expires_at BIGINT NOT NULL,
  FOREIGN KEY (project_id, user_id) REFERENCES app_users ON DELETE CASCADE
);
CREATE INDEX sessions_of_a_user ON app_sessions (project_id, user_id);
