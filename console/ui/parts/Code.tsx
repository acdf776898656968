import { useMemo } from "preact/hooks";
import { parse, type ParsedToken } from "sugar-high/core";
import * as typescript from "sugar-high/lang/typescript";
import { visible } from "../format";

function linesOf(code: string): (readonly ParsedToken[])[] {
  const texts = visible(code.replaceAll(/\r\n?/g, "\n")).trimEnd().split("\n");
  const { lines } = parse(texts.join("\n"), typescript);
  // A person approves what they see, so colour never takes the place of the exact text.
  return texts.map((value, at) => {
    const tokens = lines[at]?.tokens ?? [];
    const isExact = tokens.map((token) => token.value).join("") === value;
    return isExact ? tokens : [{ type: "identifier", value }];
  });
}

/** `marked` is the line of an error. */
export function Code({ code, marked }: { code: string; marked?: number }) {
  const lines = useMemo(() => linesOf(code), [code]);
  return (
    <pre class="card code">
      {lines.map((tokens, at) => (
        <span key={at} class={at + 1 === marked ? "line marked" : "line"}>
          {tokens.map(({ type, value }, place) => (
            <span key={place} class={type}>
              {value}
            </span>
          ))}
          {"\n"}
        </span>
      ))}
    </pre>
  );
}
