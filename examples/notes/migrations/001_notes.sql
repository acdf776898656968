-- This runs on SQLite and on PostgreSQL.
CREATE TABLE notes (
  id text PRIMARY KEY,
  body text NOT NULL,
  created_at text NOT NULL
);
