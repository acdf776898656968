// How many notes were written each day, in the active project.
const { rows } = await r
  .project()
  .sql(
    "SELECT substr(created_at, 1, 10) AS day, count(*) AS notes FROM notes GROUP BY 1 ORDER BY 1",
  );
rows;
