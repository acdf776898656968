// The native functions in src/cell/ops.rs, and the parts of deno_core that the runtime uses.

interface UrlParts {
  href: string;
  origin: string;
  protocol: string;
  username: string;
  password: string;
  host: string;
  hostname: string;
  port: string;
  pathname: string;
  search: string;
  hash: string;
}

interface Ops {
  op_register(
    start: (...job: any[]) => void,
    turn: () => number,
    settle: (id: number, encoding: number, body: any, envelope: string) => void,
  ): void;
  op_limits(): { value: number; media: number; arguments: number; response: number };
  op_call(id: number, request: string): boolean;
  op_members(path: string): string[];
  op_admit_line(): boolean;
  op_log(level: number, line: string): void;
  op_finish(json: string, allowance: number): boolean;
  op_respond(head: string, body: Uint8Array): void;
  op_evaluate(): Promise<void>;
  op_hash(name: string, keyed: boolean, key: Uint8Array, data: Uint8Array): Uint8Array | null;
  op_fail(json: string): void;
  op_out_of_memory(): never;
  op_unhandled_rejection(): unknown[];
  op_clock(): number;
  op_random(bytes: Uint8Array): void;
  op_base64_encode(bytes: Uint8Array): string;
  op_base64_decode(text: string): Uint8Array | null;
  op_utf8_encode(text: string): Uint8Array;
  op_utf8_decode(bytes: Uint8Array, fatal: boolean): string | null;
  op_url_parse(text: string, base: string | null): UrlParts | null;
  op_url_set(href: string, part: string, value: string): UrlParts | null;
  op_query_parse(query: string): [string, string][];
  op_query_serialize(pairs: [string, string][]): string;
}

declare const Deno: {
  core: {
    ops: Ops;
    getPromiseDetails(promise: Promise<unknown>): [state: 0 | 1 | 2, result: unknown];
    structuredClone<T>(value: T): T;
  };
};
