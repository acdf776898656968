// The native functions in src/cell/, and the parts of deno_core that the runtime uses.

type Outcome<T> = { Ok: T } | { Err: { code: string; message: string } };

type Resolved = "empty" | { builtin: string } | { file: string } | { absent: string };

/** An ES module has a handle, and a CommonJS one a function. JSON has only its code. */
interface Compiled {
  code?: string;
  handle?: number;
  specifiers?: string[];
  /** Whether its name or its package says that it is an ES module. */
  isDeclared?: boolean;
  run?: Function;
  make?: () => unknown;
}

interface Jwk {
  kty: string;
  crv?: string;
  n?: string;
  e?: string;
  d?: string;
  x?: string;
  y?: string;
}

type KeyKind = { rsa: { bits: number; exponent: Uint8Array } } | { ec: string } | { okp: string };
type Scheme = { hash?: string; salt?: number; der?: boolean };
type CipherSettings = { mode: string; key: Uint8Array; iv: Uint8Array; encrypts: boolean };
type CipherEnd = { pads: boolean; aad?: Uint8Array; tag?: Uint8Array };
type Derivation =
  | { pbkdf2: { hash: string; iterations: number } }
  | { hkdf: { hash: string; info: Uint8Array } }
  | { scrypt: { n: number; r: number; p: number } };

interface Ops {
  op_register(
    start: (...job: any[]) => void,
    turn: () => number,
    settle: (id: number, encoding: number, body: any, envelope: string, bytes: number) => void,
  ): void;
  op_limits(): { value: number; media: number; arguments: number; response: number; chunk: number };
  op_call(id: number, request: string): boolean;
  op_transfer(id: number, step: string, bytes: Uint8Array, hasEffect: boolean): boolean;
  op_cancel(id: number): void;
  op_members(path: string): string[];
  op_admit_line(): boolean;
  op_log(level: number, line: string): void;
  op_misreads(json: string): void;
  op_finish(json: string, allowance: number): boolean;
  op_respond(head: string, body: Uint8Array): void;
  op_fail(json: string): void;
  op_out_of_memory(): never;
  op_unhandled_rejection(): unknown[];
  op_clock(): number;
  op_random(bytes: Uint8Array): void;
  op_encode(text: string): Uint8Array;
  op_encoding_decode_utf8(bytes: Uint8Array, keepsMark: boolean): string;

  op_library(name: string): any;
  op_resolve(request: { specifier: string; importer: string; kind: string }): Outcome<Resolved>;
  op_compile(name: string): Outcome<Compiled>;
  op_compile_eagerly(): void;
  op_imported_names(code: string, specifier: string): string[];
  op_facade(names: string[], values: unknown[]): number;
  op_link(importer: number, specifier: string, imported: number): void;
  op_instantiate(handle: number): Outcome<any>;
  op_evaluate(handle: number): Promise<void>;
  op_evaluate_now(handle: number): void;

  op_csv_parse(text: string, options: object): string;
  op_csv_write(rows: string, delimiter: string): string;
  op_yaml_parse(text: string): unknown[];
  op_yaml_write(json: string): string;
  op_xml_parse(text: string, options: object): string;
  op_xml_write(json: string): string;

  op_codec_new(settings: object): object;
  op_codec_step(
    codec: object,
    input: Uint8Array,
    output: Uint8Array,
    flush: number,
  ): { read: number; written: number; ended: boolean };
  op_crc32(data: Uint8Array, start: number): number;

  op_hash_new(settings: { hash: string; key?: Uint8Array }): object;
  op_hash_update(hasher: object, data: Uint8Array): void;
  op_hash_copy(hasher: object): object;
  op_hash_finish(hasher: object): Uint8Array;
  op_derive(method: Derivation, secret: Uint8Array, salt: Uint8Array, output: Uint8Array): void;
  op_equal(a: Uint8Array, b: Uint8Array): boolean;
  op_cipher_new(settings: CipherSettings): object;
  op_cipher_update(cipher: object, data: Uint8Array): Uint8Array;
  op_cipher_finish(cipher: object, end: CipherEnd): { output: Uint8Array; tag: Uint8Array };
  op_key_wrap(key: Uint8Array, data: Uint8Array, wraps: boolean): Uint8Array;
  op_key_generate(kind: KeyKind): Jwk;
  op_key_complete(key: Jwk): Jwk;
  op_key_from_point(curve: string, point: Uint8Array): Jwk;
  op_key_decode(format: string, der: Uint8Array): Jwk;
  op_key_encode(format: string, key: Jwk): Uint8Array;
  op_sign(key: Jwk, scheme: Scheme, data: Uint8Array): Uint8Array;
  op_verify(key: Jwk, scheme: Scheme, data: Uint8Array, signature: Uint8Array): boolean;
  op_agree(own: Jwk, other: Jwk): Uint8Array;
  op_rsa_crypt(
    key: Jwk,
    settings: { hash: string; label?: Uint8Array; encrypts: boolean },
    data: Uint8Array,
  ): Uint8Array;
}

declare const Deno: {
  core: {
    ops: Ops;
    getPromiseDetails(promise: Promise<unknown>): [state: 0 | 1 | 2, result: unknown];
    isProxy(value: unknown): boolean;
    isPromise(value: unknown): boolean;
    serialize(value: unknown): Uint8Array;
    deserialize(bytes: Uint8Array, options: object): unknown;
    getCloneableDeserializers(): object;
    getAsyncContext(): unknown;
    hostObjectBrand: symbol;
    registerCloneableResource(type: string, revive: (cloned: any) => unknown): void;
    setAsyncContext(context: unknown): void;
    AsyncVariable: new () => { enter(value: unknown): unknown; get(): unknown };
  };
};

declare const __bootstrap: { primordials: object };
