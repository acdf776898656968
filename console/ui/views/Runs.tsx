import { useEffect, useState } from "preact/hooks";
import { call, post } from "../api";
import { useLoad, useSettled } from "../hooks";
import { Empty, Heading, Loaded, Search } from "../parts/basics";
import { RunRows } from "../parts/RunRows";

const PAGE = 50;
const SPANS = { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week" };

interface Filters {
  search?: string;
  source?: string;
  since?: string;
  writes?: string;
  status?: string;
  /** Where this page of older runs starts. */
  until?: string;
}

export function Runs({ query }: { query: URLSearchParams }) {
  const [filters, setFilters] = useState<Filters>(Object.fromEntries(query));
  const [offset, setOffset] = useState(0);
  const search = useSettled(filters.search);
  const given = Object.entries({ ...filters, search }).filter(([, value]) => value);
  const address = String(new URLSearchParams(given as [string, string][]));
  useEffect(() => history.replaceState(null, "", `#/runs${address && "?"}${address}`), [address]);

  const args = { ...Object.fromEntries(given), writes: filters.writes ? true : undefined };
  const every = filters.until ? undefined : search ? 5000 : 1000;
  const list = () => call("runs.list", { ...args, limit: PAGE, offset });
  const page = useLoad(`${address} ${offset}`, list, every);
  const sources = useLoad("", () => post<[string, string][]>("sources")).data ?? [];

  function change(part: Filters) {
    setFilters({ ...filters, until: undefined, ...part });
    setOffset(0);
  }
  /** Older pages count from the newest run that was listed, so that new runs do not move them. */
  function turn(to: number, newest: string) {
    const after = new Date(Date.parse(newest) + 1).toISOString();
    setFilters({ ...filters, until: to === 0 ? undefined : (filters.until ?? after) });
    setOffset(to);
    scrollTo(0, 0);
  }
  const toggle = (name: "writes" | "status", value: string, label: string) => (
    <button
      aria-pressed={Boolean(filters[name])}
      onClick={() => change({ [name]: filters[name] ? undefined : value })}
    >
      {label}
    </button>
  );
  const choice = (name: "source" | "since", label: string, options: [string, string][]) => (
    <select
      aria-label={label}
      value={filters[name] ?? ""}
      onChange={(event) => change({ [name]: event.currentTarget.value })}
    >
      {options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
  const none = address ? (
    <Empty title="No run matches">Try other words, or take a filter off.</Empty>
  ) : (
    <Empty title="No runs yet" command="runcell run -e '1 + 1'">
      Each run of an agent appears here as it happens. To see one now:
    </Empty>
  );
  return (
    <>
      <Heading title="Runs" />
      <div class="filters">
        <Search
          label="Search code, values and writes"
          value={filters.search ?? ""}
          onChange={(text) => change({ search: text })}
        />
        {choice("source", "Source", [
          ["", "Any source"],
          ...sources.map(([, name]): [string, string] => [name, name]),
        ])}
        {choice("since", "Time", Object.entries(SPANS))}
        {toggle("writes", "1", "Wrote")}
        {toggle("status", "error", "Failed")}
      </div>
      <Loaded from={page}>
        {({ runs, has_more }) => {
          const newest = runs[0]?.started_at;
          if (!newest) return none;
          return (
            <>
              <RunRows runs={runs} search={search} />
              <div class="actions">
                {filters.until && (
                  <button onClick={() => turn(Math.max(offset - PAGE, 0), newest)}>Newer</button>
                )}
                {has_more && <button onClick={() => turn(offset + PAGE, newest)}>Older</button>}
              </div>
            </>
          );
        }}
      </Loaded>
    </>
  );
}
