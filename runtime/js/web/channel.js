// `MessageChannel`, with both its ends in the one cell. Schedulers use it to yield.

import { structuredClone } from "../clone.js";
import { setTimeout } from "../timers.js";
import { EventTarget, MessageEvent } from "./events.js";

/** @type {WeakMap<MessagePort, MessagePort>} */
const peers = new WeakMap();

export class MessagePort extends EventTarget {
  /** The messages that came before it was started. @type {unknown[] | undefined} */
  #waiting = [];
  /** @type {Function | null} */
  #handler = null;

  get onmessage() {
    return this.#handler;
  }

  set onmessage(handler) {
    this.removeEventListener("message", this.#handler);
    this.addEventListener("message", (this.#handler = handler));
    this.start();
  }

  /** @param {unknown} message */
  postMessage(message) {
    const peer = peers.get(this);
    if (peer) peer.#receive(structuredClone(message));
  }

  /** @param {unknown} data */
  #receive(data) {
    if (this.#waiting) this.#waiting.push(data);
    else setTimeout(() => this.dispatchEvent(new MessageEvent("message", { data })));
  }

  start() {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    for (const data of waiting) this.#receive(data);
  }

  close() {
    peers.delete(peers.get(this) ?? this);
    peers.delete(this);
  }
}

export class MessageChannel {
  port1 = new MessagePort();
  port2 = new MessagePort();

  constructor() {
    peers.set(this.port1, this.port2).set(this.port2, this.port1);
  }
}
