-- Each column of each table and view that the role can see.
SELECT
  t.oid::regclass::text AS table_name,
  t.relkind IN ('v', 'm', 'f') AS is_view,
  a.attname AS name,
  format_type(a.atttypid, a.atttypmod) AS type,
  NOT a.attnotnull AS nullable,
  (
    SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
    WHERE adrelid = t.oid AND adnum = a.attnum
  ) AS default_value,
  EXISTS (
    SELECT FROM pg_constraint
    WHERE conrelid = t.oid AND contype = 'p' AND a.attnum = ANY (conkey)
  ) AS primary_key,
  (
    SELECT MIN(confrelid::regclass::text) FROM pg_constraint
    WHERE conrelid = t.oid AND contype = 'f' AND a.attnum = ANY (conkey)
  ) AS references
FROM pg_class t
JOIN pg_namespace n ON n.oid = t.relnamespace
JOIN pg_attribute a ON a.attrelid = t.oid
WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND has_column_privilege(t.oid, a.attnum, 'SELECT, INSERT, UPDATE')
  AND n.nspname !~ '^(pg_|information_schema$|_runcell$)'
  AND a.attnum > 0
  AND NOT a.attisdropped
ORDER BY 1, a.attnum
