const [form, alert, list] = ["form", "[role=alert]", "ul"].map((selector) =>
  document.querySelector(selector),
);

async function show() {
  const notes = await (await fetch("/api/notes")).json();
  list.replaceChildren(
    ...notes.map(({ body }) => Object.assign(document.createElement("li"), { textContent: body })),
  );
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const response = await fetch("/api/notes", {
    method: "POST",
    body: JSON.stringify({ body: form.body.value }),
  });
  alert.textContent = response.ok ? "" : (await response.json()).error;
  if (response.ok) form.reset();
  await show();
});

await show();
