import { signIn } from "../api";
import { useAction } from "../hooks";
import { Problem } from "../parts/basics";
import type { Failure } from "../types";

interface Props {
  /** Why the server turned the browser away. Its advice tells which kind of server it is. */
  refusal?: Failure;
  onSignedIn: () => void;
}

export function SignIn({ refusal, onSignedIn }: Props) {
  const { isBusy, failure, act } = useAction();
  const isLocal = refusal?.next_actions?.some(({ command }) => command === "runcell console");
  const byLink = (
    <>
      <p>{refusal?.message} For a link that signs in, press Enter where this is running:</p>
      <code>runcell console</code>
    </>
  );
  const byToken = (
    <form
      class="stack"
      onSubmit={(event) => {
        event.preventDefault();
        const token = String(new FormData(event.currentTarget).get("token")).trim();
        void act(() => signIn(token).then(onSignedIn));
      }}
    >
      <label>
        Token
        <input name="token" type="password" required autoFocus autoComplete="current-password" />
        <small class="faint">
          An admin makes one with <code>runcell tokens create</code>.
        </small>
      </label>
      <Problem failure={failure && { ...failure, next_actions: [] }} />
      <button class="primary" disabled={isBusy}>
        Sign in
      </button>
    </form>
  );
  return (
    <main class="card gate">
      <img src="/console/icon.svg" alt="" width="40" height="40" />
      <h1>Sign in to runcell</h1>
      {isLocal ? byLink : byToken}
    </main>
  );
}
