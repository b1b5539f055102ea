// Talking to the daemon. Addresses are relative, so that a proxy may put it under any path. No
// request stays open, since a browser gives all of its tabs six connections to share.

const REQUEST_TIMEOUT_MS = 8000;

export class Refusal extends Error {
  constructor(status, {code, message}) {
    super(message);
    Object.assign(this, {status, code});
  }
}

// The daemon counts each request that it turns away as a failed login, so a token is tried once.
let turnedAway = null; // {token, refusal}

// fetch throws on a header with any other character.
export const isSendable = token => /^[ -~]+$/.test(token);

export function token() {
  const stored = localStorage.getItem('token');
  return stored && isSendable(stored) ? stored : null;
}

// Null signs out.
export function setToken(text) {
  if (text) localStorage.setItem('token', text);
  else localStorage.removeItem('token');
  turnedAway = null;
}

export async function api(method, query = {}, timeoutMs = REQUEST_TIMEOUT_MS) {
  const sent = token();
  if (turnedAway?.token === sent) throw turnedAway.refusal;
  const response = await fetch(`api/${method}?${new URLSearchParams(query)}`, {
    headers: sent ? {Authorization: `Bearer ${sent}`} : {},
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (response.ok) return response.json();
  const refusal = new Refusal(response.status, await response.json());
  if (response.status === 401) turnedAway = {token: sent, refusal};
  throw refusal;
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
