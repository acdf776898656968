// Numbers and times as people read them.

const SPANS: [Intl.RelativeTimeFormatUnit, number][] = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];
const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" });

export function fromNow(time: string): string {
  const distance = Date.parse(time) - Date.now();
  const span = SPANS.find(([, length]) => Math.abs(distance) >= length);
  if (span) return relative.format(Math.trunc(distance / span[1]), span[0]);
  return distance > 5000 ? "in under a minute" : "just now";
}

export function duration(ms: number): string {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor((ms % 60_000) / 1000)} s`;
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Text as it is, and anything else as JSON. */
export function asText(value: unknown, indent?: number): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? "");
}

/** An address that is safe to follow. */
export function webAddress(url: string): string | undefined {
  return /^https?:\/\//i.test(url) ? url : undefined;
}

/** Controls, and what has no glyph, but for the joiners that an emoji is made with. */
const UNSEEN =
  /[^\P{Cc}\t\n\r]|[\u2028\u2029]|(?!(?<=\p{ExtPict}\p{EMod}?\ufe0f?)(?:\ufe0f|\u200d))\p{DI}/gu;

/** Shows the characters that would hide or reorder the text around them. */
export function visible(text: string): string {
  const hex = (one: string) => one.codePointAt(0)?.toString(16).padStart(4, "0");
  return text.replace(UNSEEN, (one) => `⟨U+${hex(one)}⟩`);
}
