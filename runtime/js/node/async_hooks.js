// `node:async_hooks`: its contexts, which V8 carries across each `await`.

import { core } from "../native.js";

/** @param {unknown} context @param {Function} run @param {unknown} receiver @param {unknown[]} args */
function within(context, run, receiver, args) {
  const previous = core.getAsyncContext();
  core.setAsyncContext(context);
  try {
    return Reflect.apply(run, receiver, args);
  } finally {
    core.setAsyncContext(previous);
  }
}

export class AsyncResource {
  #context = core.getAsyncContext();

  /** @param {Function} run @param {string} [_type] @param {unknown} [receiver] */
  static bind(run, _type, receiver) {
    return new AsyncResource().bind(run, receiver);
  }

  /** @param {Function} run @param {unknown} [receiver] */
  bind(run, receiver) {
    const context = this.#context;
    /** @this {unknown} @param {unknown[]} args */
    return function (...args) {
      return within(context, run, receiver ?? this, args);
    };
  }

  /** @param {Function} run @param {unknown} receiver @param {unknown[]} args */
  runInAsyncScope(run, receiver, ...args) {
    return within(this.#context, run, receiver, args);
  }

  emitDestroy() {
    return this;
  }
}

export class AsyncLocalStorage {
  #variable = new core.AsyncVariable();

  /** @param {Function} run */
  static bind(run) {
    return AsyncResource.bind(run);
  }

  static snapshot() {
    /** @param {Function} run @param {unknown[]} args */
    const call = (run, ...args) => run(...args);
    return AsyncResource.bind(call);
  }

  getStore() {
    return this.#variable.get();
  }

  /** @param {unknown} store @param {Function} run @param {unknown[]} args */
  run(store, run, ...args) {
    const previous = this.#variable.enter(store);
    try {
      return run(...args);
    } finally {
      core.setAsyncContext(previous);
    }
  }

  /** @param {Function} run @param {unknown[]} args */
  exit(run, ...args) {
    return this.run(undefined, run, ...args);
  }

  /** @param {unknown} store */
  enterWith(store) {
    this.#variable.enter(store);
  }

  disable() {
    this.#variable = new core.AsyncVariable();
  }
}

export default { AsyncLocalStorage, AsyncResource };
