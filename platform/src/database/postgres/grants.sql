-- A dump leaves out all privileges, since most name roles that another server lacks. This lists
-- those of PUBLIC and the three roles that every server has, as statements.
DROP TABLE IF EXISTS _runcell.grants;
CREATE TABLE _runcell.grants AS
WITH objects (kind, name, columns, privileges) AS (
  SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, oid::regclass::text, '', relacl FROM pg_class
  WHERE relowner = current_user::regrole
  UNION ALL
  SELECT 'TABLE', attrelid::regclass::text, format('(%I)', attname), attacl FROM pg_attribute
  WHERE NOT attisdropped AND attrelid IN (SELECT oid FROM pg_class WHERE relowner = current_user::regrole)
  UNION ALL
  SELECT 'ROUTINE', oid::regprocedure::text, '', proacl FROM pg_proc WHERE proowner = current_user::regrole
  UNION ALL
  SELECT 'SCHEMA', oid::regnamespace::text, '', nspacl FROM pg_namespace WHERE nspowner = current_user::regrole
)
SELECT format('GRANT %s %s ON %s %s TO %s', privilege_type, columns, kind, name,
  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS statement
FROM objects, aclexplode(privileges)
WHERE grantee = 0 OR grantee::regrole::text IN ('anon', 'authenticated', 'service_role')
UNION ALL
SELECT format('REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC', oid::regprocedure) FROM pg_proc
WHERE proowner = current_user::regrole AND NOT has_function_privilege('public', oid, 'EXECUTE')
