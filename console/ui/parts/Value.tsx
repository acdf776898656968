// Any JSON value: a table where it has rows, and else text.

import { useState } from "preact/hooks";
import { asText, isRecord, visible } from "../format";
import { Limited } from "./Limited";

const MOST_COLUMNS = 40;

type Row = Record<string, unknown>;

function isRows(value: unknown): value is Row[] {
  if (!Array.isArray(value) || value.length === 0 || !value.every(isRecord)) return false;
  return columnsOf(value).length <= MOST_COLUMNS;
}

const columnsOf = (rows: Row[]) => [...new Set(rows.flatMap(Object.keys))];

function Cell({ value }: { value: unknown }) {
  const kind = typeof value === "number" ? "number" : typeof value === "string" ? "" : "data";
  return <td class={kind}>{visible(asText(value))}</td>;
}

function Table({ rows }: { rows: Row[] }) {
  const columns = columnsOf(rows);
  const own = (row: Row, column: string) => (Object.hasOwn(row, column) ? row[column] : undefined);
  return (
    <Limited items={rows}>
      {(shown) => (
        <div class="card scroll" tabIndex={0}>
          <table>
            <thead>
              <tr>
                {columns.map((column) => (
                  <th key={column} class={typeof rows[0]?.[column] === "number" ? "number" : ""}>
                    {visible(column)}
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {shown.map((row, at) => (
                <tr key={at}>
                  {columns.map((column) => (
                    <Cell key={column} value={own(row, column)} />
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
    </Limited>
  );
}

export function Json({ value }: { value: unknown }) {
  return <pre class="card text">{visible(asText(value, 2))}</pre>;
}

/** An object's lists as tables, after its other fields. */
function Tables({ value }: { value: Row }) {
  const entries = Object.entries(value);
  const others = entries.filter(([, field]) => !isRows(field));
  return (
    <>
      {others.length > 0 && <Table rows={[Object.fromEntries(others)]} />}
      {entries.map(
        ([name, field]) =>
          isRows(field) && (
            <div key={name}>
              <h3>{visible(name)}</h3>
              <Table rows={field} />
            </div>
          ),
      )}
    </>
  );
}

export function Value({ value }: { value: unknown }) {
  const [isRaw, setRaw] = useState(false);
  const tables = isRows(value) ? (
    <Table rows={value} />
  ) : (
    isRecord(value) && Object.values(value).some(isRows) && <Tables value={value} />
  );
  if (!tables) return <Json value={value} />;
  return (
    <div class="stack">
      {isRaw ? <Json value={value} /> : tables}
      <button class="more" onClick={() => setRaw(!isRaw)}>
        {isRaw ? "Show as a table" : "Show as JSON"}
      </button>
    </div>
  );
}
