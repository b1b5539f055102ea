// Talking to the daemon. Addresses are relative, so that a proxy may put it under any path.

const REQUEST_TIMEOUT_MS = 8000;
const SILENCE_MS = 15000; // three missed heartbeats
const RETRY_MS = 1000;

export class Refusal extends Error {
  constructor(status, {code, message}) {
    super(message);
    Object.assign(this, {status, code});
  }
}

export const hasToken = () => localStorage.getItem('token') !== null;
export const setToken = token => localStorage.setItem('token', token);

async function request(path, query, signal, headers = {}) {
  if (hasToken()) headers.Authorization = `Bearer ${localStorage.getItem('token')}`;
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {headers, signal});
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

export async function api(method, query = {}) {
  return (await request(`api/${method}`, query, AbortSignal.timeout(REQUEST_TIMEOUT_MS))).json();
}

const sleep = ms => new Promise(wake => setTimeout(wake, ms));

// A lost connection is status.js's to show. fetch reports one as a TypeError, as a bug would.
export const report = error => console.debug(error);

// Runs the task until the signal aborts. It may return a longer pause than the period.
export async function repeat(signal, periodMs, task) {
  while (!signal.aborted) {
    const pause = await task().catch(report);
    await sleep(pause > periodMs ? pause : periodMs);
  }
}

async function* eventsOf(response, onActivity) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    onActivity();
    const blocks = (rest + part.value).split('\n\n');
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split('\n').map(line => line.split(/: (.*)/s, 2)));
    }
  }
}

// Calls handlers[event](data) until the signal aborts, reconnecting as needed. EventSource would
// neither send a token nor notice a connection that went quiet.
export function follow(query, handlers, signal) {
  let lastId = null;
  repeat(signal, RETRY_MS, async () => {
    const attempt = new AbortController();
    const stop = () => attempt.abort();
    let watchdog = setTimeout(stop, SILENCE_MS);
    const rearm = () => {
      clearTimeout(watchdog);
      watchdog = setTimeout(stop, SILENCE_MS);
    };
    signal.addEventListener('abort', stop);
    try {
      const headers = lastId ? {'Last-Event-ID': lastId} : {};
      const response = await request('events', query, attempt.signal, headers);
      handlers.open();
      for await (const {id, event = 'message', data} of eventsOf(response, rearm)) {
        lastId = id ?? lastId;
        if (data) handlers[event]?.(JSON.parse(data));
      }
    } catch (error) {
      if (error instanceof Refusal) handlers.refusal(error);
      throw error;
    } finally {
      stop();
      clearTimeout(watchdog);
      signal.removeEventListener('abort', stop);
    }
  });
}
