// The errors that the active project's functions logged in the last hour, counted by message.
const since = new Date(Date.now() - 3_600_000).toISOString();
const { logs } = await r.project().functions.logs(null, { since, tail: 1000 });
const errors = Object.groupBy(
  logs.filter(({ level }) => level === "error"),
  ({ message }) => message.split("\n")[0],
);
Object.entries(errors).map(([message, lines]) => ({ message, count: lines?.length }));
