DO $$
DECLARE
  role name;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('roles', 1));
  -- A project's triggers and functions run as these.
  SELECT rolname INTO role FROM pg_roles
  WHERE rolname IN ('anon', 'authenticated') AND (
    rolcanlogin OR rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls
    OR oid IN (SELECT member FROM pg_auth_members UNION SELECT datdba FROM pg_database));
  IF FOUND THEN
    RAISE 'the server has a role "%" with rights that no project may have', role;
  END IF;
  IF to_regrole(':visitor') IS NULL THEN
    CREATE ROLE :visitor LOGIN PASSWORD ':password' IN ROLE anon, authenticated;
    GRANT :visitor TO CURRENT_USER;
  END IF;
END $$
