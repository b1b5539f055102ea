// The alarms that went on or off in the past. The daemon recomputes them, so this asks only once.
import {api} from './api.js';
import {badge, element, fill, select, streamName} from './dom.js';
import {count, moment} from './format.js';
import {setOptions, streamLink} from './route.js';

const SPANS = {'Last hour': '1h', 'Last day': '1d', 'Last week': '7d', 'All': 'all'};
const TIMEOUT_MS = 300000;
const AROUND_MS = 300000; // of the stream, on each side of the moment that a row links to

function row({stream, alarm, on, t}) {
  const at = offset => new Date(t / 1e6 + offset).toISOString();
  const range = new URLSearchParams({from: at(-AROUND_MS), to: at(AROUND_MS)});
  const href = `${streamLink(stream)}?${range}`;
  return element('tr', {},
      element('td', {}, element('a', {href}, ...streamName(stream))),
      element('td', {}, badge(on ? 'bad' : 'good', `${alarm} ${on ? 'on' : 'off'}`)),
      element('td', {}, moment(t / 1e6)));
}

export function showAlarms(view, {options}) {
  const body = element('tbody');
  const note = element('p', {className: 'empty'});
  const first = options.get('span') ?? '1h';
  const menu = select('Span', Object.entries(SPANS), first, load);

  async function load(span) {
    setOptions({span});
    fill(body);
    fill(note, 'Reading the journal…');
    menu.disabled = true;
    try {
      const {total, alarms} =
          await api('alarms', span === 'all' ? {} : {from: `-${span}`}, TIMEOUT_MS);
      fill(body, ...alarms.map(row));
      fill(note, `${total > alarms.length ? `The newest ${alarms.length} of ${count(total)}` :
          `${count(total)} in this span`}. Silent alarms are not listed.`);
    } catch (error) {
      fill(note, error.message);
    }
    menu.disabled = false;
  }

  view.replaceChildren(
      element('div', {className: 'row'}, element('h1', {className: 'grow'}, 'Past alarms'), menu),
      element('div', {className: 'card list'}, element('table', {}, body), note));
  load(first);
}
