DO $$
DECLARE
  role name;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('roles', 1));
  FOREACH role IN ARRAY '{anon,authenticated,service_role}'::name[] LOOP
    IF to_regrole(role) IS NULL THEN
      EXECUTE format('CREATE ROLE %I NOLOGIN', role);
    END IF;
  END LOOP;
END $$
