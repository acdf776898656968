-- Each column that can hold a project's data, with a query for the count and the digest of its
-- values. Unless $1 is true, that stops at the first. Forced row security hides rows even from
-- their owner, so such a table counts as filled, and as changed by any new type.
SELECT
  t.oid || '.' || a.attnum,
  t.oid::regclass::text,
  a.attname::text,
  format_type(a.atttypid, a.atttypmod),
  CASE
    WHEN t.relforcerowsecurity
      THEN format('SELECT 1::bigint, %L', format_type(a.atttypid, a.atttypmod))
    ELSE format(
      'SELECT count(*), sum(hashtextextended(v::text, 0))::text
       FROM (SELECT %s v FROM ONLY %s WHERE %I IS NOT NULL LIMIT %s) found',
      format(spelling, a.attname), t.oid::regclass, a.attname, CASE WHEN $1 THEN 'ALL' ELSE '1' END
    )
  END
FROM pg_class t
JOIN pg_namespace n ON n.oid = t.relnamespace
JOIN pg_attribute a ON a.attrelid = t.oid,
-- One spelling for a value that several types can hold.
LATERAL (
  SELECT CASE
    WHEN a.atttypid IN ('numeric'::regtype, 'float4'::regtype, 'float8'::regtype) AND $1
      THEN 'trim_scale(%I::text::numeric)'
    WHEN a.atttypid IN ('date'::regtype, 'timestamp'::regtype) THEN '%I::timestamptz'
    WHEN a.atttypid = 'json'::regtype AND $1 THEN '%I::jsonb'
    ELSE '%I'
  END spelling
) value
WHERE t.relkind = 'r'
  AND n.nspname !~ '^(pg_|information_schema$|_runcell$)'
  AND has_table_privilege(t.oid, 'SELECT')
  AND a.attnum > 0
  AND NOT a.attisdropped
