// The page talks to its table directly. The database keeps each user to their own rows.
const { api_base, anon_key } = window.RUN402;
const [account, entry, list] = ["#account", "#entry", "ul"].map((selector) =>
  document.querySelector(selector),
);

/** @returns {{ access_token: string, refresh_token: string } | null} */
const session = () => JSON.parse(localStorage.getItem("session"));

/** Posts `body`, or without one reads. @param {string} path @param {object} [body] */
async function send(path, body) {
  const headers = { apikey: anon_key, "content-type": "application/json" };
  if (session()) headers.authorization = `Bearer ${session().access_token}`;
  const write = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(api_base + path, { headers, ...write });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw Object.assign(new Error(reply.message), { status: response.status });
  return reply;
}

/** @param {string} grant @param {object} proof */
async function signIn(grant, proof) {
  const tokens = await send(`/auth/v1/token?grant_type=${grant}`, proof);
  localStorage.setItem("session", JSON.stringify(tokens));
}

/** An access token lasts an hour, and the refresh token then gets another. @type {typeof send} */
async function sendAsUser(path, body) {
  try {
    return await send(path, body);
  } catch (error) {
    if (error.status !== 401) throw error;
    const { refresh_token } = session();
    localStorage.removeItem("session");
    await signIn("refresh_token", { refresh_token });
    return send(path, body);
  }
}

/** Does `work`, and then shows the diary, or what went wrong. @param {() => Promise<void>} [work] */
async function show(work) {
  const alert = document.querySelector("[role=alert]");
  try {
    await work?.();
    const rows = session() ? await sendAsUser("/rest/v1/entries?order=id.desc&limit=100") : [];
    list.replaceChildren(
      ...rows.map(({ body }) => Object.assign(document.createElement("li"), { textContent: body })),
    );
    alert.textContent = "";
  } catch (error) {
    alert.textContent = error.message;
  }
  account.hidden = Boolean(session());
  entry.hidden = !session();
}

/** @param {HTMLFormElement} form @param {(fields: object, button: string) => Promise<void>} work */
function onSubmit(form, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    show(async () => {
      await work(Object.fromEntries(new FormData(form)), event.submitter.value);
      form.reset();
    });
  });
}

onSubmit(account, async (credentials, button) => {
  if (button === "new") await send("/auth/v1/signup", credentials);
  await signIn("password", credentials);
});
onSubmit(entry, (row) => sendAsUser("/rest/v1/entries", row));
document.querySelector("#leave").addEventListener("click", () =>
  show(async () => {
    await send("/auth/v1/logout", { refresh_token: session().refresh_token });
    localStorage.removeItem("session");
  }),
);
await show();
