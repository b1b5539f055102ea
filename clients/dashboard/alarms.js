// The alarms that went on or off in the past.
import {Refusal, api, repeat} from './api.js';
import {badge, button, element, fill, select, streamName} from './dom.js';
import {count, moment} from './format.js';
import {setOptions, streamLink} from './route.js';

const SPANS = {'Last hour': '1h', 'Last day': '1d', 'Last week': '7d', 'All': 'all'};
const TIMEOUT_MS = 300000;
const PERIOD_MS = 5000;
const IDLE_FACTOR = 20; // it rests so many times as long as the daemon took to read its journal
const ROUNDING_NS = 1000n; // more than a time loses as a JavaScript number
const AROUND_MS = 300000; // of the stream, on each side of the moment that a row links to
const NO_DATA = 'The daemon stores no history, so it knows no past alarms. Start it with --data ' +
    'to keep one. The list of streams has those that are on now.';

function row({stream, alarm, on, t}) {
  const at = offset => new Date(t / 1e6 + offset).toISOString();
  const range = new URLSearchParams({from: at(-AROUND_MS), to: at(AROUND_MS)});
  const href = `${streamLink(stream)}?${range}`;
  return element('tr', {},
      element('td', {}, element('a', {href}, ...streamName(stream))),
      element('td', {}, badge(on ? 'bad' : 'good', `${alarm} ${on ? 'on' : 'off'}`)),
      element('td', {}, moment(t / 1e6)));
}

function footer({total, alarms, missing = []}) {
  const shown = total > alarms.length ? `The newest ${alarms.length} of ${count(total)}.` :
      total ? '' : 'No alarm went on or off in this span.';
  const lost = new Set(missing.map(({cause}) => `Part of the history is lost: ${cause}.`));
  return [shown, ...lost].join(' ').trim();
}

export function showAlarms(view, {options}, signal) {
  const body = element('tbody');
  const head = element('thead', {}, element('tr', {},
      ...['Stream', 'Alarm', 'Time'].map(title => element('th', {}, title))));
  const note = element('p', {className: 'empty'});
  const query = {span: options.get('span') ?? '1d', streams: options.get('streams') ?? '',
                 to: options.get('to') ?? ''};
  let reading = null;
  let oldest = null; // of the rows shown, in nanoseconds
  const search = element('input', {
    type: 'search', placeholder: 'Streams: temp.*', ariaLabel: 'Streams',
    value: query.streams, onchange: () => choose({streams: search.value.trim(), to: ''}),
  });
  const newest = button('Newest', () => choose({to: ''}));
  const older = button('Older', () => choose({to: oldest}));

  function show(rows, text) {
    fill(body, ...rows);
    fill(note, text);
    head.hidden = !rows.length;
    note.hidden = !text;
  }

  function showAnswer(answer) {
    show(answer.alarms.map(row), footer(answer));
    older.hidden = answer.total === answer.alarms.length;
    // The last row's time is asked for again, since other turns may share it, unless all rows do.
    const [first, last] = [answer.alarms[0]?.t, answer.alarms.at(-1)?.t];
    if (!older.hidden) oldest = `${BigInt(last) + (last < first ? ROUNDING_NS : -ROUNDING_NS)}`;
  }

  function choose(changes) {
    const {span, streams, to} = Object.assign(query, changes);
    const asked = {streams, to, from: span === 'all' ? '' : `-${span}`};
    setOptions(query);
    newest.hidden = !to;
    older.hidden = true;
    show([], 'Reading the journal…');
    reading?.abort();
    reading = new AbortController();
    const ended = AbortSignal.any([signal, reading.signal]);
    repeat(ended, PERIOD_MS, async () => {
      if (document.hidden) return 0;
      const began = Date.now();
      const answer = await api('alarms', asked, TIMEOUT_MS).catch(error => error);
      if (ended.aborted) return 0;
      if (!(answer instanceof Error)) showAnswer(answer);
      else if (answer instanceof Refusal && answer.code === 'unsupported') show([], NO_DATA);
      else if (answer.status === 400) show([], answer.message);
      else show([], `The alarms did not load: ${answer.message}. Trying again…`);
      return IDLE_FACTOR * (Date.now() - began);
    });
  }

  view.replaceChildren(
      element('div', {className: 'row'}, element('h1', {className: 'grow'}, 'Past alarms'), search,
          select('Span', Object.entries(SPANS), query.span, span => choose({span, to: ''})),
          newest, older),
      element('div', {className: 'card list'}, element('table', {}, head, body), note));
  choose({});
}
