// As rehearsal.ts, for the cells of hosted functions.
export default async function (request: Request): Promise<Response> {
  const url = new URL(request.url);
  const rows: { id_0: number }[] = await r.sql("select 1", [
    url.searchParams.get("id"),
    await request.text(),
  ]);
  if (request.method !== "POST")
    return new Response(`no ${request.headers.get("host")}`, { status: 405 });
  return Response.json(
    { ids: rows.map((row) => row.id_0) },
    { headers: { "cache-control": "no-store" } },
  );
}
