// The form from which a saved snippet is run.

import { asText } from "../format";
import type { Property, SavedSnippet } from "../types";

/** Only text is taken as it is typed. */
function valueOf(text: string, name: string, property: Property): unknown {
  if (property.enum) return property.enum[Number(text)];
  if (property.type === "string") return text;
  try {
    return JSON.parse(text);
  } catch {
    if (property.type === undefined) return text;
    throw new Error(`“${name}” takes JSON, such as 12, true or ["a"].`);
  }
}

function Control({
  name,
  property,
  required,
}: {
  name: string;
  property: Property;
  required: boolean;
}) {
  const fallback = asText(property.default);
  const choices = property.enum?.map((choice, at) => [String(at), asText(choice)]);
  const flags =
    property.type === "boolean"
      ? [
          ["true", "yes"],
          ["false", "no"],
        ]
      : undefined;
  const options = choices ?? flags;
  if (!options) {
    const isNumber = property.type === "number" || property.type === "integer";
    const kind = isNumber ? ({ type: "number", step: "any" } as const) : {};
    return <input name={name} required={required} placeholder={fallback} {...kind} />;
  }
  return (
    <select name={name} required={required}>
      <option value="">{fallback}</option>
      {options.map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </select>
  );
}

interface Props {
  schema: SavedSnippet["input_schema"];
  isBusy: boolean;
  /** Is given the means to read the input, which throws if that is malformed. */
  onRun: (read: () => object) => void;
}

export function InputForm({ schema, isBusy, onRun }: Props) {
  const properties = Object.entries(schema?.properties ?? {});
  function read(form: HTMLFormElement) {
    const typed = new FormData(form);
    const given = properties.flatMap(([name, property]) => {
      const text = String(typed.get(name) ?? "");
      return text === "" ? [] : [[name, valueOf(text, name, property)]];
    });
    return Object.fromEntries(given);
  }
  return (
    <form
      class="card form"
      onSubmit={(event) => {
        event.preventDefault();
        const form = event.currentTarget;
        onRun(() => read(form));
      }}
    >
      {properties.map(([name, property]) => (
        <label key={name}>
          <code>{name}</code>
          <Control
            name={name}
            property={property}
            required={Boolean(schema?.required?.includes(name)) && property.default === undefined}
          />
          {property.description && <small class="faint">{property.description}</small>}
        </label>
      ))}
      <div class="actions">
        <button class="primary" disabled={isBusy}>
          {isBusy ? "Running…" : "Run"}
        </button>
        <span class="faint">It runs with your rights.</span>
      </div>
    </form>
  );
}
