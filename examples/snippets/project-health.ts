// One line of health for each project.
const report: { name: string; health: string; missing_secrets: string[] }[] = [];
for await (const { id, name } of r.paginate(r.projects.list)) {
  const { health } = await r.projects.summary(id);
  report.push({ name, health: health.status, missing_secrets: health.missing_secrets });
}
report;
