// The daemon's pulse: its counters and models, the connection's sign, and the token form.
import {Refusal, api, hasToken, repeat, setToken} from './api.js';
import {byId} from './dom.js';

const PERIOD_MS = 1000;

// Fires 'change' after each reading.
export const daemon = Object.assign(new EventTarget(), {stats: null, models: null, rate: NaN});

let lastContact = null;

function show(tone, word, banner = '') {
  Object.assign(byId('status'), {className: tone, textContent: word});
  byId('banner').hidden = !banner;
  if (byId('banner').textContent !== banner) byId('banner').textContent = banner;
  document.body.classList.toggle('offline', word === 'Offline');
  byId('login').hidden = word !== 'Locked';
  byId('view').hidden = word === 'Locked';
}

function accept(stats, models) {
  const now = Date.now();
  const ticks = stats.ticks - daemon.stats?.ticks;
  daemon.rate = ticks >= 0 ? 1000 * ticks / (now - lastContact) : NaN;
  if (stats.cluster) daemon.rate = stats.cluster.nodes.reduce((sum, node) => sum + node.rate, 0);
  Object.assign(daemon, {stats, models});
  lastContact = now;

  const broken = models.filter(model => model.error).length;
  Object.assign(byId('broken'), {hidden: !broken, textContent: broken, title: 'failed to load'});
  if (stats.failure) show('bad', 'Failing', `The daemon is failing: ${stats.failure}`);
  else show('good', 'Live');
  daemon.dispatchEvent(new Event('change'));
}

function reject(error) {
  if (error instanceof Refusal && error.status === 401) {
    byId('login-error').hidden = !hasToken();
    show('warn', 'Locked');
    return;
  }
  const since = lastContact ? ` at ${new Date(lastContact).toLocaleTimeString()}` : '';
  const cause = error instanceof Refusal ? ` (${error.message})` : '';
  show('bad', 'Offline', `Connection lost${since}${cause}. Reconnecting…`);
}

const poll = () => Promise.all([api('stats'), api('models')]).then(both => accept(...both), reject);

export function startStatus() {
  byId('login').onsubmit = event => {
    event.preventDefault();
    setToken(byId('token').value.trim());
    poll();
  };
  repeat(new AbortController().signal, PERIOD_MS, poll);
}

// Calls the listener now, if there is a reading, and after each one until the signal aborts.
export function watchDaemon(signal, listener) {
  daemon.addEventListener('change', listener, {signal});
  if (daemon.stats) listener();
}
