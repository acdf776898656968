-- The project that a call means when it names none. `session` is empty for a choice that lasts.
-- A choice outlives its project, so that a write never falls through to another.
CREATE TABLE choices (
  principal_id TEXT NOT NULL,
  org_id TEXT NOT NULL,
  session TEXT NOT NULL,
  project_id TEXT NOT NULL,
  reason TEXT NOT NULL,
  chosen_at BIGINT NOT NULL,
  PRIMARY KEY (principal_id, org_id, session)
);

-- Every process on this machine shared one choice, so nobody can be said to have made it.
INSERT INTO choices (principal_id, org_id, session, project_id, reason, chosen_at)
SELECT principal_id, org_id, '', value, 'named', 0
FROM memberships JOIN settings ON name = 'active:' || principal_id || ':' || org_id;
DELETE FROM settings WHERE name LIKE 'active:%';
