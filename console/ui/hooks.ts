// Loading, acting and routing.

import { useEffect, useRef, useState } from "preact/hooks";
import { failureOf } from "./api";
import type { Failure } from "./types";

export interface Loading<Data> {
  data?: Data;
  failure?: Failure;
  reload: () => void;
}

/**
 * Loads when `key` changes, and then each `every` milliseconds while the tab is in view.
 * What came before stays until there is something newer.
 */
export function useLoad<Data>(
  key: string,
  load: () => Promise<Data>,
  every?: number | ((data: Data) => number | undefined),
): Loading<Data> {
  const [state, setState] = useState<{ data?: Data; failure?: Failure }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let isCurrent = true;
    let timer: number | undefined;
    const later = (wait: number) => {
      timer = setTimeout(() => (document.hidden ? later(500) : step()), wait);
    };
    async function step() {
      let wait = typeof every === "number" ? every : undefined;
      try {
        const data = await load();
        if (isCurrent) setState({ data });
        if (typeof every === "function") wait = every(data);
      } catch (error) {
        if (isCurrent) setState(({ data }) => ({ data, failure: failureOf(error) }));
        wait = every ? 3000 : undefined;
      }
      if (isCurrent && wait) later(wait);
    }
    void step();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, round]);
  return { ...state, reload: () => setRound((last) => last + 1) };
}

export interface Acting {
  isBusy: boolean;
  failure?: Failure;
  act: (work: () => Promise<unknown>) => Promise<void>;
}

/** For a button: does one thing at a time, and keeps its failure. */
export function useAction(): Acting {
  const [state, setState] = useState<{ isBusy: boolean; failure?: Failure }>({ isBusy: false });
  async function act(work: () => Promise<unknown>) {
    setState({ isBusy: true });
    try {
      await work();
      setState({ isBusy: false });
    } catch (error) {
      setState({ isBusy: false, failure: failureOf(error) });
    }
  }
  return { ...state, act };
}

/** `value`, once it has stopped changing. */
export function useSettled<Value>(value: Value): Value {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

export function useListener<Kind extends Event>(name: string, listen: (event: Kind) => void): void {
  const latest = useRef(listen);
  latest.current = listen;
  useEffect(() => {
    const forward = (event: Event) => latest.current(event as Kind);
    addEventListener(name, forward);
    return () => removeEventListener(name, forward);
  }, [name]);
}

export interface Route {
  view: string;
  id?: string;
  query: URLSearchParams;
}

function currentRoute(): Route {
  const [path = "", query] = location.hash.split("?");
  const [, view = "", id] = path.split("/");
  return { view, id: id || undefined, query: new URLSearchParams(query) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useListener("hashchange", () => setRoute(currentRoute()));
  return route;
}
