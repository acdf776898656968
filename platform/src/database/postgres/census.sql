-- Each column that can hold a project's data, with a query that says whether it does. Forced row
-- security hides rows even from their owner, so such a table counts as filled.
SELECT
  t.oid || '.' || a.attnum,
  t.oid::regclass || '.' || a.attname,
  CASE
    WHEN t.relforcerowsecurity THEN 'SELECT true'
    ELSE format('SELECT EXISTS (SELECT FROM ONLY %s WHERE %I IS NOT NULL)', t.oid::regclass, a.attname)
  END
FROM pg_class t
JOIN pg_namespace n ON n.oid = t.relnamespace
JOIN pg_attribute a ON a.attrelid = t.oid
WHERE t.relkind = 'r'
  AND n.nspname !~ '^(pg_|information_schema$|_runcell$)'
  AND has_table_privilege(t.oid, 'SELECT')
  AND a.attnum > 0
  AND NOT a.attisdropped
