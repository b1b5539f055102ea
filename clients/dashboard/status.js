// The daemon's pulse: its counters and models, the connection's sign, and the token form.
import {Refusal, api, isSendable, repeat, setToken, token} from './api.js';
import {byId} from './dom.js';

const PERIOD_MS = 1000;
const RATE_READINGS = 10;

// Fires 'change' after each reading, and 'unlock' when a token is accepted.
export const daemon = Object.assign(new EventTarget(), {stats: null, models: null, rate: NaN});

let lastContact = null;
let rises = []; // {ticks, at} for the latest readings at which the count of ticks had risen
let clusterRates = [];
let refusedToken = null;

// Feeds flush in bursts, so the rate runs from one rise to another, and fades once one is overdue.
export function tickRate({ticks, cluster}, now) {
  if (cluster) {
    const sum = numbers => numbers.reduce((a, b) => a + b, 0);
    clusterRates =
        [...clusterRates, sum(cluster.nodes.map(node => node.rate))].slice(-RATE_READINGS);
    return sum(clusterRates) / clusterRates.length;
  }
  if (ticks < rises.at(-1)?.ticks) rises = []; // the daemon restarted
  if (ticks !== rises.at(-1)?.ticks) {
    // The first reading fell somewhere within a pause, so it serves only until there are two rises.
    const kept = rises.length === 2 && rises[0].isFirst ? rises.slice(1) : rises;
    rises = [...kept, {ticks, at: now, isFirst: !rises.length}].slice(-RATE_READINGS);
  }
  const [first, last] = [rises[0], rises.at(-1)];
  const active = last.at - first.at;
  const pause = active / (rises.length - 1 || 1);
  if (now - last.at > RATE_READINGS * Math.max(pause, PERIOD_MS)) {
    rises = [last];
    return 0;
  }
  return 1000 * (last.ticks - first.ticks) / Math.max(active, now - first.at - pause) || NaN;
}

function show(tone, word, banner = '') {
  Object.assign(byId('status'), {className: tone, textContent: word});
  byId('banner').hidden = !banner;
  if (byId('banner').textContent !== banner) byId('banner').textContent = banner;
  document.body.classList.toggle('offline', word === 'Offline');
  byId('login').hidden = word !== 'Locked';
  byId('view').hidden = word === 'Locked';
  byId('sign-out').hidden = word === 'Locked' || !token();
}

function accept(stats, models) {
  const now = Date.now();
  if (!byId('login').hidden) daemon.dispatchEvent(new Event('unlock'));
  Object.assign(daemon, {stats, models, rate: tickRate(stats, now)});
  lastContact = now;

  const broken = models.filter(model => model.error).length;
  Object.assign(byId('broken'), {hidden: !broken, textContent: broken, title: 'failed to load'});
  if (stats.failure) show('bad', 'Failing', `The daemon is failing: ${stats.failure}`);
  else if (!stats.models_failure) show('muted', 'Connected');
  else show('warn', 'Connected', `${stats.models_failure}. The models in force go on, unwatched.`);
  daemon.dispatchEvent(new Event('change'));
}

function reject(error) {
  if (error instanceof Refusal && error.status === 401) {
    if (byId('login').hidden || token() !== refusedToken) {
      byId('login-error').textContent = token() ? 'The daemon did not accept that token.' : '';
    }
    refusedToken = token();
    show('warn', 'Locked');
    return;
  }
  const since = lastContact ? ` at ${new Date(lastContact).toLocaleString()}` : '';
  const cause = error instanceof Refusal ? ` (${error.message})` : '';
  show('bad', 'Offline', `Connection lost${since}${cause}. Reconnecting…`);
}

const poll = () => Promise.all([api('stats'), api('models')]).then(both => accept(...both), reject);

export function startStatus() {
  byId('login').onsubmit = event => {
    event.preventDefault();
    // Chat programs and word processors add quotes and invisible characters to what is pasted.
    const text =
        byId('token').value.replace(/\p{Cf}/gu, '').replace(/^[\s‘’“”]+|[\s‘’“”]+$/g, '');
    if (!isSendable(text)) {
      byId('login-error').textContent =
          'That has a character outside ASCII, which a browser cannot send. Copy it again.';
      return;
    }
    byId('token').value = '';
    refusedToken = null;
    setToken(text);
    poll();
  };
  byId('sign-out').onclick = () => {
    setToken(null);
    location.reload(); // so that nothing which the token showed is left in the page
  };
  repeat(new AbortController().signal, PERIOD_MS, poll);
}

// Calls the listener now, if there is a reading, and after each one until the signal aborts.
export function watchDaemon(signal, listener) {
  daemon.addEventListener('change', listener, {signal});
  if (daemon.stats) listener();
}
