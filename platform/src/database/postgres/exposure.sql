-- What `database.expose` has done, so that the next deploy takes back just that, and leaves what
-- the migrations have granted.

-- `base` is set for a view. The comment on this table is the digest of what was last applied.
CREATE TABLE IF NOT EXISTS _runcell.exposed (name name, relation regclass, base regclass, policies name[]);
CREATE TABLE IF NOT EXISTS _runcell.granted (relation regclass, role name, verb text);
-- `holders` could call it before.
CREATE TABLE IF NOT EXISTS _runcell.callable (signature text, holders text[]);
CREATE TABLE IF NOT EXISTS _runcell.applied (wanted jsonb);
-- What a migration has revoked, and a policy must not grant.
CREATE TABLE IF NOT EXISTS _runcell.withheld (relation regclass, role name, verb text);

CREATE OR REPLACE FUNCTION _runcell.refuse_size() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE 'The result has over 10,000 rows in one list, or over 16 MB'
    USING ERRCODE = 'program_limit_exceeded', HINT = 'Read it in pages, with limit and offset.';
END $$;

-- Fills in the column that the trigger names, if the row has none.
CREATE OR REPLACE FUNCTION _runcell.set_owner() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF to_jsonb(NEW) ->> TG_ARGV[0] IS NULL THEN
    RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[0], auth.uid()));
  END IF;
  RETURN NEW;
END $$;

-- A function of the project's own by one of these names stays.
CREATE PROCEDURE pg_temp.add_auth() LANGUAGE plpgsql AS $$
DECLARE
  claims CONSTANT text = $sql$ NULLIF(current_setting('request.jwt.claims', true), '')::jsonb $sql$;
  helper record;
BEGIN
  CREATE SCHEMA IF NOT EXISTS auth;
  GRANT USAGE ON SCHEMA auth, _runcell TO PUBLIC;
  FOR helper IN
    SELECT * FROM (VALUES
      ('jwt', 'jsonb', ''), ('uid', 'uuid', '->> ''sub'''), ('role', 'text', '->> ''role'''),
      ('email', 'text', '->> ''email'''), ('project_id', 'text', '->> ''project_id''')
    ) helpers (name, type, claim)
    WHERE to_regprocedure(format('auth.%s()', name)) IS NULL
  LOOP
    EXECUTE format('CREATE FUNCTION auth.%s() RETURNS %s LANGUAGE sql STABLE PARALLEL SAFE RETURN (%s %s)::%2$s',
      helper.name, helper.type, claims, helper.claim);
  END LOOP;
END $$;

-- For the entries that have to do with one of `names`, or without those for all. Row security stays
-- on, so a table is closed until it has its policies again.
CREATE PROCEDURE pg_temp.lift(names text[] DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
  lifted regclass[] = ARRAY(
    SELECT relation FROM _runcell.exposed WHERE names IS NULL OR EXISTS (
      SELECT FROM (
        SELECT relname::text FROM pg_class WHERE oid IN (relation, base)
        UNION ALL
        SELECT unnest((pg_identify_object_as_address(refclassid, refobjid, 0)).object_names)
        FROM pg_policy JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = pg_policy.oid
        WHERE polrelid = relation AND polname = ANY (policies)
      ) used (word) WHERE word <> 'public' AND regexp_split_to_array(lower(word), '[ .]') <@ names));
  statement text;
BEGIN
  FOR statement IN
    SELECT format('DROP VIEW %s', relation) FROM _runcell.exposed JOIN pg_class ON oid = relation
    WHERE relation = ANY (lifted) AND base IS NOT NULL AND relkind = 'v'
    UNION ALL
    SELECT format('DROP POLICY %I ON %s', polname, relation) FROM _runcell.exposed JOIN pg_policy ON polrelid = relation
    WHERE relation = ANY (lifted) AND polname = ANY (policies)
    UNION ALL
    SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
    WHERE names IS NULL AND tgfoid = '_runcell.set_owner'::regproc AND tgparentid = 0
  LOOP
    EXECUTE statement;
  END LOOP;
  UPDATE _runcell.exposed SET policies = '{}' WHERE relation = ANY (lifted);
END $$;

-- What the roles have on whole tables, by a grant of their own.
CREATE TEMP VIEW held AS
  SELECT oid::regclass AS relation, grantee::regrole::name AS role, privilege_type AS verb
  FROM pg_class, aclexplode(relacl) WHERE grantee::regrole::text IN ('anon', 'authenticated');
CREATE TEMP VIEW held_in_part AS
  SELECT attrelid::regclass AS relation, grantee::regrole::name AS role, privilege_type AS verb, attname
  FROM pg_attribute, aclexplode(attacl) WHERE NOT attisdropped;

-- Tries a REVOKE against roles that have everything, to see what it is about, and undoes that.
CREATE PROCEDURE pg_temp.note_revoke(statement text) LANGUAGE plpgsql AS $$
DECLARE
  everything jsonb;
  lost jsonb = '[]';
BEGIN
  BEGIN
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO anon, authenticated;
    everything = (SELECT jsonb_agg(held) FROM held);
    EXECUTE statement;
    lost = (SELECT COALESCE(jsonb_agg(gone), '[]') FROM (
      SELECT * FROM jsonb_populate_recordset(NULL::_runcell.withheld, everything) EXCEPT TABLE held) gone);
    RAISE 'undo';
  EXCEPTION WHEN OTHERS THEN
    INSERT INTO _runcell.withheld SELECT * FROM jsonb_populate_recordset(NULL::_runcell.withheld, lost);
  END;
  DELETE FROM _runcell.granted WHERE (relation, role, verb) NOT IN (TABLE held);
END $$;

-- Revoking a verb takes it from each column too, so those are granted again.
CREATE PROCEDURE pg_temp.take_back() LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('REVOKE %s ON %s FROM %I', verb, relation, role) FROM _runcell.granted NATURAL JOIN held
  ) || ARRAY(
    SELECT format('GRANT %s (%I) ON %s TO %I', verb, attname, relation, role) FROM _runcell.granted NATURAL JOIN held_in_part
  ) || ARRAY(
    SELECT format('REVOKE ALL ON FUNCTION %s FROM anon, authenticated;', routine)
      || COALESCE((SELECT format('GRANT EXECUTE ON FUNCTION %s TO ', routine) || string_agg(holder, ', ') FROM unnest(holders) holder), '')
    FROM _runcell.callable, to_regprocedure(signature) routine WHERE routine IS NOT NULL
  ) LOOP
    EXECUTE statement;
  END LOOP;
  DELETE FROM _runcell.granted;
  DELETE FROM _runcell.callable;
  DELETE FROM _runcell.exposed;
END $$;

-- Those of its identity columns, and those that its defaults draw on.
CREATE FUNCTION pg_temp.sequences_of(relation regclass) RETURNS SETOF regclass LANGUAGE sql AS $$
  SELECT seqrelid::regclass FROM pg_sequence WHERE seqrelid IN (
    SELECT objid FROM pg_depend WHERE refobjid = relation AND classid = 'pg_class'::regclass
    UNION
    SELECT refobjid FROM pg_attrdef JOIN pg_depend ON objid = pg_attrdef.oid AND classid = 'pg_attrdef'::regclass
    WHERE adrelid = relation)
$$;

CREATE PROCEDURE pg_temp.grant_once(target regclass, grantee name, wanted text) LANGUAGE plpgsql AS $$
BEGIN
  -- A migration that has granted it for some columns, or revoked it, has the last word.
  IF NOT EXISTS (
    SELECT FROM (TABLE held UNION ALL SELECT relation, role, verb FROM held_in_part UNION ALL TABLE _runcell.withheld) settled
    WHERE relation = target AND role = grantee AND verb = wanted
  ) THEN
    EXECUTE format('GRANT %s ON %s TO %I', wanted, target, grantee);
    INSERT INTO _runcell.granted VALUES (target, grantee, wanted);
  END IF;
END $$;

CREATE PROCEDURE pg_temp.allow(target regclass, role name, writes jsonb) LANGUAGE plpgsql AS $$
DECLARE
  verb text;
  counter regclass;
BEGIN
  CALL pg_temp.grant_once(target, role, 'SELECT');
  FOREACH verb IN ARRAY '{INSERT,UPDATE,DELETE}'::text[] LOOP
    IF writes ? verb THEN
      CALL pg_temp.grant_once(target, role, verb);
    ELSE
      -- Whatever else may grant it.
      EXECUTE format('CREATE POLICY %I ON %s AS RESTRICTIVE FOR %s TO %I %s (false)', lower(format('runcell_no_%s_%s', role, verb)),
        target, verb, role, CASE verb WHEN 'INSERT' THEN 'WITH CHECK' ELSE 'USING' END);
    END IF;
  END LOOP;
  FOR counter IN SELECT pg_temp.sequences_of(target) WHERE writes ? 'INSERT' LOOP
    CALL pg_temp.grant_once(counter, role, 'USAGE');
  END LOOP;
END $$;

-- The condition that a row is the caller's. It adds the index that the condition needs.
CREATE FUNCTION pg_temp.is_own(relation regclass, owner name) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  found_column pg_attribute;
BEGIN
  SELECT * INTO found_column FROM pg_attribute WHERE attrelid = relation AND attname = owner AND attnum > 0;
  IF NOT FOUND THEN
    RAISE 'the table has no column "%"', owner;
  ELSIF found_column.atttypid <> 'uuid'::regtype
    AND (SELECT typcategory FROM pg_type WHERE oid = found_column.atttypid) NOT IN ('S', 'U') THEN
    RAISE 'a user''s id is a uuid, which the column "%" cannot hold', owner;
  END IF;
  IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indkey[0] = found_column.attnum) THEN
    EXECUTE format('CREATE INDEX ON %s (%I)', relation, owner);
  END IF;
  RETURN format('%I::%s = (SELECT auth.uid())::%2$s', owner,
    CASE found_column.atttypid WHEN 'uuid'::regtype THEN 'uuid' ELSE 'text' END);
END $$;

CREATE PROCEDURE pg_temp.open_tables(entry jsonb) LANGUAGE plpgsql AS $$
DECLARE
  target regclass = (SELECT oid FROM pg_class
    WHERE relnamespace = 'public'::regnamespace AND relname = entry ->> 'name' AND relkind IN ('r', 'p'));
  earlier oid[] = ARRAY(SELECT oid FROM pg_policy);
  reading CONSTANT text = 'CREATE POLICY runcell_read ON %1$s FOR SELECT TO anon, authenticated USING (true);';
BEGIN
  IF target IS NULL THEN
    RAISE 'the database has no table "%". A migration must make it, and a view goes under `views`', entry ->> 'name';
  END IF;
  EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', target);
  EXECUTE CASE entry ->> 'policy'
    WHEN 'user_owns_rows' THEN format('CREATE POLICY runcell_own ON %s TO authenticated USING (%s)',
      target, pg_temp.is_own(target, entry ->> 'owner_column'))
    WHEN 'public_read_authenticated_write' THEN
      format(reading || 'CREATE POLICY runcell_write ON %1$s TO authenticated USING (true)', target)
    WHEN 'public_read_append_only' THEN
      format(reading || 'CREATE POLICY runcell_write ON %1$s FOR INSERT TO anon, authenticated WITH CHECK (true)', target)
    WHEN 'public_read_write_UNRESTRICTED' THEN
      format('CREATE POLICY runcell_write ON %s TO anon, authenticated USING (true)', target)
    ELSE COALESCE(entry ->> 'custom_sql', '')
  END;
  IF EXISTS (SELECT FROM pg_policy WHERE polrelid <> target AND oid <> ALL (earlier)) THEN
    RAISE 'its custom_sql makes a policy on another table';
  END IF;
  IF (entry -> 'force_owner_on_insert')::boolean THEN
    PERFORM pg_temp.is_own(target, entry ->> 'owner_column');
    EXECUTE format('CREATE TRIGGER runcell_owner BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION _runcell.set_owner(%L)',
      target, entry ->> 'owner_column');
  END IF;
  CALL pg_temp.allow(target, 'anon', entry -> 'anon');
  CALL pg_temp.allow(target, 'authenticated', entry -> 'authenticated');
  INSERT INTO _runcell.exposed VALUES (entry ->> 'name', target, NULL,
    ARRAY(SELECT polname FROM pg_policy WHERE polrelid = target AND oid <> ALL (earlier)));
END $$;

CREATE PROCEDURE pg_temp.open_views(entry jsonb) LANGUAGE plpgsql AS $$
DECLARE
  target text = format('public.%I', entry ->> 'name');
  source regclass = (SELECT relation FROM _runcell.exposed WHERE name = entry ->> 'base');
  columns text = (SELECT string_agg(quote_ident(name), ', ') FROM jsonb_array_elements_text(entry -> 'select') name);
BEGIN
  EXECUTE format('CREATE VIEW %s WITH (security_invoker) AS SELECT %s FROM %s', target, columns, source);
  EXECUTE format('REVOKE ALL ON %s FROM PUBLIC, anon, authenticated', target);
  EXECUTE format('GRANT SELECT ON %s TO anon, authenticated', target);
  INSERT INTO _runcell.exposed VALUES (entry ->> 'name', target::regclass, source, '{}');
END $$;

-- A signature may name its parameters, which only a statement can read. So a statement marks the function.
CREATE PROCEDURE pg_temp.open_rpcs(entry jsonb) LANGUAGE plpgsql AS $$
DECLARE
  target text = format('public.%I%s', entry ->> 'name', entry ->> 'signature');
  role text;
BEGIN
  EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO pg_database_owner', target);
  INSERT INTO _runcell.callable
    SELECT oid::regprocedure, ARRAY(
      SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM aclexplode(proacl)
      WHERE grantee = 0 OR grantee::regrole::text IN ('anon', 'authenticated'))
    FROM pg_proc, aclexplode(proacl) mark
    WHERE proname = entry ->> 'name' AND mark.grantee = 'pg_database_owner'::regrole;
  EXECUTE format('REVOKE ALL ON FUNCTION %s FROM pg_database_owner, PUBLIC, anon, authenticated', target);
  FOR role IN SELECT jsonb_array_elements_text(entry -> 'grant_to') LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', target, role);
  END LOOP;
END $$;

CREATE PROCEDURE pg_temp.expose(wanted jsonb, is_strict boolean) LANGUAGE plpgsql AS $$
DECLARE
  forced regclass;
  entry record;
BEGIN
  CALL pg_temp.add_auth();
  CALL pg_temp.lift();
  CALL pg_temp.take_back();
  FOR entry IN
    SELECT kind, place - 1 AS place, value
    FROM unnest('{tables,views,rpcs}'::text[]) WITH ORDINALITY kinds (kind, turn),
      jsonb_array_elements(wanted -> kind) WITH ORDINALITY entries (value, place)
    WHERE value -> 'expose' IS DISTINCT FROM 'false' ORDER BY turn, place
  LOOP
    BEGIN
      EXECUTE format('CALL pg_temp.open_%s($1)', entry.kind) USING entry.value;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR plpgsql_error OR invalid_schema_name THEN
      IF is_strict THEN
        RAISE USING MESSAGE = SQLERRM, COLUMN = format('%s[%s]', entry.kind, entry.place),
          HINT = CASE SQLSTATE WHEN '42710' THEN 'A policy that a migration makes needs no custom_sql' ELSE '' END;
      END IF;
    END;
  END LOOP;

  -- The owner stands for the service key, and forced row security would hide rows from it. A project
  -- that exposes no table may force it for the sake of its own SQL.
  FOR forced IN SELECT oid FROM pg_class WHERE relforcerowsecurity LOOP
    EXECUTE format('DROP POLICY IF EXISTS runcell_service ON %s', forced);
    EXECUTE format($sql$ CREATE POLICY runcell_service ON %s USING ((SELECT pg_has_role('pg_database_owner', 'USAGE') %s)) $sql$,
      forced, CASE wanted -> 'tables' WHEN '[]' THEN $sql$ AND auth.role() = 'service_role' $sql$ END);
  END LOOP;
  DELETE FROM _runcell.applied;
  INSERT INTO _runcell.applied VALUES (wanted);
  EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), current_user || '_visitor');
  EXECUTE format('COMMENT ON TABLE _runcell.exposed IS %L', wanted ->> 'digest');
END $$;

CREATE PROCEDURE pg_temp.expose_again() LANGUAGE plpgsql AS $$
DECLARE
  latest jsonb = (SELECT wanted FROM _runcell.applied);
BEGIN
  IF latest IS NOT NULL THEN
    CALL pg_temp.expose(latest, false);
  END IF;
END $$;
