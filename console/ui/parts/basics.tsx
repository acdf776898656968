// The small parts that every view is made of.

import type { ComponentChildren } from "preact";
import { fromNow } from "../format";
import type { Loading } from "../hooks";
import type { Failure } from "../types";

export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

interface Parent {
  children?: ComponentChildren;
}

export function Badge({ tone = "plain", children }: Parent & { tone?: Tone }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {fromNow(at)}
    </time>
  );
}

interface HeadingProps extends Parent {
  title: string;
  back?: [label: string, href: string];
  about?: ComponentChildren;
}

export function Heading({ title, back, about, children }: HeadingProps) {
  return (
    <header class="heading">
      <div>
        {back && (
          <a class="back" href={back[1]}>
            ← {back[0]}
          </a>
        )}
        <h1>{title}</h1>
        {about && <p class="facts">{about}</p>}
      </div>
      <div class="actions">{children}</div>
    </header>
  );
}

export function Section({
  title,
  aside,
  children,
}: Parent & { title: string; aside?: ComponentChildren }) {
  return (
    <section aria-label={title}>
      <div class="section-head">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Empty({ title, command, children }: Parent & { title: string; command?: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
      {command && <code>{command}</code>}
    </div>
  );
}

export function Problem({ failure }: { failure?: Failure }) {
  if (!failure) return null;
  const commands = failure.next_actions?.flatMap(({ command }) => command ?? []) ?? [];
  return (
    <div class="notice bad" role="alert">
      <strong>{failure.code}</strong> {failure.message}
      {commands.map((command) => (
        <code key={command}>{command}</code>
      ))}
    </div>
  );
}

interface LoadedProps<Data> {
  from: Loading<Data>;
  children: (data: Data) => ComponentChildren;
}

export function Loaded<Data>({ from: { data, failure }, children }: LoadedProps<Data>) {
  return (
    <>
      <Problem failure={failure} />
      {data !== undefined && children(data)}
      {data === undefined && !failure && <p class="loading">Loading…</p>}
    </>
  );
}

interface SearchProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
}

export function Search({ label, value, onChange }: SearchProps) {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      maxLength={200}
      value={value}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}
