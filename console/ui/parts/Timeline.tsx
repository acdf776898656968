import { useMemo, useState } from "preact/hooks";
import { asText, count, duration, visible } from "../format";
import type { Call } from "../types";
import { Badge, Search, Section } from "./basics";
import { Limited } from "./Limited";

function Step({ call, total }: { call: Call; total: number }) {
  const share = (ms: number) => `${(100 * ms) / total}%`;
  const tone = call.code === "PENDING" ? "busy" : call.ok ? (call.write ? "warn" : "good") : "bad";
  return (
    <li>
      <span class="name">
        <code>{visible(call.path)}</code>
        {call.write && <Badge tone="warn">write</Badge>}
        {call.code && <Badge tone={tone}>{call.code}</Badge>}
      </span>
      <span class="track" aria-hidden="true">
        <i class={tone} style={{ left: share(call.started_ms), width: share(call.duration_ms) }} />
      </span>
      <span class="faint number">{duration(call.duration_ms)}</span>
      {call.arguments !== undefined && (
        <code class="arguments">{visible(asText(call.arguments))}</code>
      )}
    </li>
  );
}

export function Timeline({ calls, search }: { calls: Call[]; search: string }) {
  const texts = useMemo(
    () => calls.map((call) => `${call.path} ${asText(call.arguments)}`.toLowerCase()),
    [calls],
  );
  const having = (text: string) => calls.filter((_, at) => texts[at]?.includes(text.toLowerCase()));
  const [wanted, setWanted] = useState(having(search).length > 0 ? search : "");
  const [onlyWrites, setOnlyWrites] = useState(false);
  const matching = having(wanted).filter((call) => call.write || !onlyWrites);
  const total = calls.reduce((end, call) => Math.max(end, call.started_ms + call.duration_ms), 1);
  const filters = calls.length > 3 && (
    <div class="filters">
      <Search label="Find a record" value={wanted} onChange={setWanted} />
      <button aria-pressed={onlyWrites} onClick={() => setOnlyWrites(!onlyWrites)}>
        Writes only
      </button>
    </div>
  );
  return (
    <Section title="Calls" aside={filters}>
      {matching.length < calls.length && (
        <p class="faint" role="status">
          {matching.length} of {count(calls.length, "call")}
        </p>
      )}
      <Limited items={matching}>
        {(shown) =>
          shown.length > 0 && (
            <ol class="card timeline">
              {shown.map((call, at) => (
                <Step key={at} call={call} total={total} />
              ))}
            </ol>
          )
        }
      </Limited>
    </Section>
  );
}
