-- One row, as `Catalog` in catalog.rs.
WITH columns AS (
  SELECT attrelid AS relation, json_agg(json_build_object(
    'name', attname,
    'kind', format_type(atttypid, atttypmod),
    'default', CASE
      WHEN attidentity <> '' THEN format('nextval(%L)', pg_get_serial_sequence(attrelid::regclass::text, attname))
      ELSE COALESCE(pg_get_expr(adbin, adrelid), (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = atttypid))
    END) ORDER BY attnum) AS list
  FROM pg_class
  JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
  LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c')
  GROUP BY attrelid
), constraints AS (
  SELECT conname, contype, conrelid, confrelid, conkey,
    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)
      ORDER BY array_position(conkey, attnum)) AS own,
    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)
      ORDER BY array_position(confkey, attnum)) AS other
  FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype IN ('p', 'u', 'f')
), tables AS (
  SELECT pg_class.oid, relname, relkind, COALESCE(exposed.base::oid, pg_class.oid) AS base,
    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = pg_class.oid) AS names,
    json_build_object(
      'name', relname,
      'is_exposed', exposed.name IS NOT NULL,
      'columns', COALESCE(list, '[]'),
      'primary_key', COALESCE((SELECT own FROM constraints WHERE conrelid = pg_class.oid AND contype = 'p'), '{}')
    ) AS description
  FROM pg_class
  LEFT JOIN columns ON columns.relation = pg_class.oid
  LEFT JOIN _runcell.exposed ON exposed.relation = pg_class.oid AND exposed.name = relname
  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c')
), keys AS (
  SELECT conname AS name,
    json_build_object('table', near.relname, 'columns', own) AS "from",
    json_build_object('table', far.relname, 'columns', other) AS "to",
    EXISTS (SELECT FROM constraints alone
      WHERE alone.conrelid = key.conrelid AND alone.contype <> 'f' AND alone.conkey <@ key.conkey) AS is_unique,
    near.oid <> near.base OR far.oid <> far.base AS is_of_view
  FROM constraints key
  JOIN tables near ON near.base = conrelid AND own <@ near.names
  JOIN tables far ON far.base = confrelid AND other <@ far.names
), parameters AS (
  SELECT pg_proc.oid AS routine, COALESCE(name, '') AS name, COALESCE(mode, 'i') AS mode, place,
    -- Without a length, `character` and `bit` would mean one.
    format_type(type, -1) AS kind,
    count(*) FILTER (WHERE COALESCE(mode, 'i') IN ('i', 'b', 'v'))
      OVER (PARTITION BY pg_proc.oid ORDER BY place) > pronargs - pronargdefaults AS is_optional
  FROM pg_proc, unnest(COALESCE(proallargtypes, proargtypes::oid[]), proargnames, proargmodes)
    WITH ORDINALITY AS parameter (type, name, mode, place)
  WHERE pronamespace = 'public'::regnamespace
), routines AS (
  SELECT proname AS name,
    EXISTS (SELECT FROM _runcell.callable WHERE to_regprocedure(signature) = pg_proc.oid) AS is_exposed,
    COALESCE((SELECT json_agg(json_build_object(
        'name', name, 'kind', kind, 'is_optional', is_optional, 'is_variadic', mode = 'v') ORDER BY place)
      FROM parameters WHERE routine = pg_proc.oid AND mode IN ('i', 'b', 'v')), '[]') AS parameters,
    proretset AS gives_many,
    prorettype = 'void'::regtype AS is_void,
    COALESCE(
      (SELECT description FROM tables WHERE tables.oid = typrelid),
      (SELECT json_build_object('name', '', 'is_exposed', false, 'primary_key', '[]'::json,
          'columns', json_agg(json_build_object('name', name, 'kind', kind) ORDER BY place))
        FROM parameters WHERE routine = pg_proc.oid AND mode IN ('o', 'b', 't') HAVING count(*) > 0)
    ) AS rows
  FROM pg_proc JOIN pg_type ON pg_type.oid = prorettype
  WHERE pronamespace = 'public'::regnamespace AND prokind = 'f' AND prorettype <> 'trigger'::regtype
)
SELECT
  COALESCE((SELECT json_object_agg(relname, description) FROM tables WHERE relkind <> 'c'), '{}') AS tables,
  COALESCE((SELECT json_agg(keys) FROM keys), '[]') AS keys,
  COALESCE((SELECT json_agg(routines) FROM routines), '[]') AS routines
