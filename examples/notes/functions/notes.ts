// GET lists the latest notes, and POST adds one.
export default async function notes(request: Request): Promise<Response> {
  if (request.method !== "POST") {
    const { rows } = await r.sql("SELECT * FROM notes ORDER BY created_at DESC LIMIT 100");
    return Response.json(rows);
  }
  const body: unknown = (await request.json().catch(() => null))?.body;
  if (typeof body !== "string" || !body.trim() || body.length > 2000) {
    return Response.json({ error: "A note has 1 to 2,000 characters." }, { status: 400 });
  }
  const note = { id: crypto.randomUUID(), body, created_at: new Date().toISOString() };
  await r.sql("INSERT INTO notes VALUES ($1, $2, $3)", Object.values(note), { allow_write: true });
  return Response.json(note, { status: 201 });
}
