-- What the session's role could do that a read-only transaction does not stop. It can take on any
-- role that it is a member of.
WITH own AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER'))
SELECT 'is a superuser' AS power FROM own WHERE rolsuper
UNION ALL
SELECT 'may drop replication slots' FROM own WHERE rolreplication
UNION ALL
SELECT 'is a member of ' || rolname FROM own
WHERE rolname IN (
  'pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files', 'pg_signal_backend'
)
UNION ALL
SELECT 'may call ' || proname FROM own, pg_proc
WHERE proname IN ('dblink_exec', 'lo_export', 'pg_file_write', 'pg_reload_conf', 'pg_promote', 'http_post')
  AND has_function_privilege(own.oid, pg_proc.oid, 'EXECUTE')
LIMIT 1
