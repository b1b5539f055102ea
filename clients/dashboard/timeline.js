// All that a page knows of one stream: what api/live has told since it opened, and before that what
// api/history has stored for the time in view. Both answer in one form.
import {Refusal, api} from './api.js';
import {count} from './format.js';
import {Trace, idOf, outageMark, search, thin} from './trace.js';

const POINTS = 1500; // of a series in view: about one a pixel
const POINTS_IN_ALL = 400000; // that the daemon gives in one answer, with room for old series
const FURTHEST_MS = 9e12; // from 1970, that the daemon's times can lie
const TIMEOUT_MS = 120000; // the daemon reads its journal
const REFILL_MS = 5000; // between two readings of it for one view
const RETRY_MS = [500, 30000]; // after the first failure, and at most
const LASTING = ['unsupported', 'unknown_stream', 'bad_name', 'bad_time'];

const AUTO_TICKS = 500; // in view when no span is chosen
const AUTO_LEAST_MS = 10000; // or a fast stream's spike would be gone before it is seen
const AUTO_PACE_MS = 1000; // a guess, while only one tick is known
const AUTO_WIDENING = [1.2, 12, 120, 1200]; // until a span holds enough ticks

const NO_DATA = 'Only the latest estimates are here, because the daemon stores no history. ' +
    'Start it with --data to keep one.';

export class Timeline {
  note = ''; // for the reader, about the stored part
  #live = new Trace();
  #last = null; // the newest live tick: {x, seq}
  #cursor = 0;
  #whole = {x: Infinity}; // the tick from which the live part lacks none: {x, seq}
  #unjudged = null; // why the daemon cannot tell if the next pause is an outage: 'new' or 'lost'
  #stored = null; // {trace, last, until}; from `until` on, the live part takes over
  #asked = null; // {key, whole, again}; `again` is the time from which it may be repeated
  #retryMs = 0;

  constructor(name) {
    this.name = name;
  }

  // The newest tick, if any is known.
  get last() {
    return this.#last ?? this.#stored?.last;
  }

  get hasBeenLive() {
    return Boolean(this.#last);
  }

  // Each as {kind, engine, name, until}, with the time of its last point.
  get series() {
    const all = new Map([...this.#stored?.trace.series ?? [], ...this.#live.series]);
    return [...all].map(([key, {kind, engine, name, points}]) => ({kind, engine, name,
      until: (points.at(-1) ?? this.#stored?.trace.series.get(key)?.points.at(-1))?.x}));
  }

  // About POINTS of a series in [from, to], and one beyond each end.
  points(key, from, to) {
    const within = (points = []) =>
      points.slice(Math.max(search(points, from) - 1, 0), search(points, to + 1e-3) + 1);
    const until = this.#stored?.until ?? -Infinity;
    const past = within(this.#stored?.trace.series.get(key)?.points).filter(({x}) => x < until);
    const own = within(this.#live.series.get(key)?.points).filter(({x}) => x >= until);
    return thin(within(past.concat(own)), POINTS);
  }

  get marks() {
    if (!this.#stored) return this.#live.marks;
    const {trace, until, seq} = this.#stored;
    const own = this.#live.marks.filter(mark => mark.x > until || mark.kind === 'restart');
    const known = new Set(own.map(idOf));
    const past = trace.marks.filter(mark => (mark.from ?? mark.x) <= until || mark.seq === seq);
    return [...past.filter(mark => !known.has(idOf(mark))), ...own];
  }

  // For each series with points: how many of its last `most` there are, and the first one's time.
  #tails(most) {
    const {until = -Infinity, trace} = this.#stored ?? {};
    const keys = new Set([...this.#live.series.keys(), ...trace?.series.keys() ?? []]);
    return [...keys].flatMap(key => {
      const own = this.#live.series.get(key)?.points ?? [];
      const past = trace?.series.get(key)?.points ?? [];
      const [ownCount, pastCount] = [own.length - search(own, until), search(past, until)];
      const size = Math.min(ownCount + pastCount, most);
      const first = size <= ownCount ? own.at(-size) : past[pastCount + ownCount - size];
      return size ? {size, x: first.x} : [];
    });
  }

  // The milliseconds from the first point to the newest tick.
  get reach() {
    return this.last.x - Math.min(this.last.x, ...this.#tails(Infinity).map(({x}) => x));
  }

  // The same for the automatic span, which the densest series sets.
  get autoReach() {
    const [{x} = this.last] = this.#tails(AUTO_TICKS).sort((a, b) => b.size - a.size || b.x - a.x);
    return Math.max(this.last.x - x, Math.min(AUTO_LEAST_MS, this.reach));
  }

  // Fetches what has happened since the last call. Returns whether anything has.
  async follow() {
    const {parts, cursor, resumed} = await api('live', {stream: this.name, cursor: this.#cursor});
    if (!resumed && this.#last) this.#unjudged = 'lost';
    for (const part of parts) {
      if (part.ticks) this.#join(part, !resumed);
      const known = new Set(resumed ? [] : this.#live.marks.map(idOf));
      const before = this.#live.marks.length;
      this.#live.add(part);
      this.#live.marks = this.#live.marks.filter((mark, i) => i < before || !known.has(idOf(mark)));
    }
    // A cluster's daemon may have yet to hear of a quiet stream, and only a first answer has it.
    this.#cursor = this.#last ? cursor : 0;
    return parts.length > 0;
  }

  // Makes the live part ready for these ticks, and marks what lies between.
  #join(part, isOpening) {
    const [live, last, unjudged] = [this.#live, this.#last, this.#unjudged];
    const first = {x: part.from / 1e6, seq: part.seq - part.ticks + 1};
    this.#last = {x: part.to / 1e6, seq: part.seq};
    this.#unjudged = isOpening && part.ticks === 1 && part.seq > 1 ? unjudged ?? 'new' : null;
    if (!last) {
      this.#whole = first;
      if (this.#stored) this.#stored.until = Math.min(this.#stored.until, first.x);
      return;
    }
    if (isOpening && ['x', 'seq'].every(k => first[k] <= last[k] && last[k] <= this.#last[k])) {
      live.keep(x => x < first.x);
      part.events = part.events.filter(({seq}) => seq >= last.seq);
      return;
    }
    for (const mark of [...live.marks, ...this.#stored?.trace.marks ?? []].filter(m => m.open)) {
      Object.assign(mark, {open: false, x: Math.min(Math.max(mark.x, last.x), first.x)});
    }
    const skipped = first.seq - last.seq - 1;
    if (first.x < last.x) {
      live.keep(x => x <= first.x);
      live.marks = live.marks.filter(mark => mark.x <= first.x);
      this.#stored = null;
    } else if (skipped || unjudged === 'lost') {
      const gap = outageMark(last.x, first.x, first.seq);
      live.mark(skipped > 0 ? {...gap, label: `${count(skipped)} ticks not shown`} : gap);
      part.events = part.events.filter(({event, seq}) => event !== 'outage' || seq !== first.seq);
    }
    if (skipped < 0) live.mark({...first, kind: 'restart', label: 'restart'});
    if (skipped || unjudged || first.x < last.x) this.#whole = first;
  }

  // Whether the view reaches back before that time.
  #lacks(view, edge) {
    if (Array.isArray(view)) return view[0] < edge;
    if (!this.#last || view === 'all') return true;
    if (view) return this.#last.x - 1000 * view < edge;
    return this.#whole.seq > 1 && this.#last.seq - this.#whole.seq + 1 < AUTO_TICKS;
  }

  // Fetches the stored part of a view: a range, a span in seconds, 'all', or '' for the automatic
  // one. That costs the daemon a reading of its journal, so it is done once for a view, and again
  // only for a new hole or after a failure. Returns whether anything changed.
  async recall(view, onBegin) {
    const isRange = Array.isArray(view);
    const whole = Math.max(this.#whole.x, this.#live.markedSince);
    const until = isRange ? Math.max(whole, this.#live.exactSince) : whole;
    const needed = this.#lacks(view, until);
    const [key, asked] = [`${view} ${isRange || needed}`, this.#asked];
    const isStale = this.#retryMs || (!isRange && whole !== asked?.whole);
    if (key === asked?.key && !(isStale && Date.now() >= asked.again)) return false;
    this.#asked = {key, whole, again: 0};
    const [{seq}, wasLive] = [this.#whole, this.hasBeenLive];
    try {
      if (needed) onBegin();
      const answer = needed ? await this.#fetch(view) : null;
      this.#take(answer, wasLive ? until : this.#whole.x, seq, view);
      this.#asked.again = answer && wasLive ? Date.now() + REFILL_MS : 0;
      this.#retryMs = 0;
    } catch (error) {
      this.#fail(error, wasLive && this.#lacks(view, whole) && (seq > 1 || isRange));
    }
    return true;
  }

  // `isShort` says that ticks are known to be missing from the view.
  #fail(error, isShort) {
    const lasts = error instanceof Refusal && LASTING.includes(error.code);
    const [least, most] = RETRY_MS;
    this.#retryMs = lasts ? 0 : Math.min(2 * this.#retryMs || least, most);
    this.#asked.again = Date.now() + this.#retryMs;
    this.note = !lasts ? `The stored history did not load: ${error.message}. Trying again…` :
        error.code === 'unsupported' && isShort ? NO_DATA : '';
  }

  #ask(from = -Infinity, to = Infinity) {
    const points = Math.min(POINTS, Math.floor(POINTS_IN_ALL / (this.#live.series.size || 1)));
    const [start, end] = [Math.floor(from), Math.ceil(to)].map(
        ms => Math.abs(ms) < FURTHEST_MS ? BigInt(ms) * 1000000n : '');
    return api('history', {stream: this.name, points, from: start, to: end}, TIMEOUT_MS);
  }

  async #fetch(view) {
    if (Array.isArray(view)) {
      const margin = (view[1] - view[0]) / 50; // so that lines reach the edges
      return this.#ask(view[0] - margin, view[1] + margin);
    }
    // Spans count back from the newest tick, which for a stream that is gone must be found first.
    const all = !this.#last || view === 'all' ? await this.#ask() : null;
    if (all && (view === 'all' || !all.ticks)) return all;
    const {x, seq} = this.#last ?? {x: all.to / 1e6, seq: all.seq};
    if (view) return this.#ask(x - 1000 * view);
    const pace = all ? (x - all.from / 1e6) / all.ticks :
        (x - this.#whole.x) / (seq - this.#whole.seq);
    for (const factor of AUTO_WIDENING) {
      const answer = await this.#ask(x - factor * (pace || AUTO_PACE_MS) * AUTO_TICKS);
      if (answer.ticks >= Math.min(AUTO_TICKS, all?.ticks ?? seq)) return answer;
    }
    return all ?? this.#ask();
  }

  #take(answer, until, seq, view) {
    this.#stored = null;
    this.note = '';
    if (!answer) return;
    const trace = new Trace();
    trace.add(answer);
    const last = answer.ticks ? {x: answer.to / 1e6, seq: answer.seq} : null;
    this.#stored = {trace, last, until, seq};
    const {alarms, events_omitted: omitted} = answer;
    const isRange = Array.isArray(view);
    this.note = [
      isRange && !answer.ticks && view[1] < until ? 'No tick is stored of that time.' : '',
      isRange && alarms.length ? `On as this span begins: ${alarms.join(', ')}.` : '',
      omitted ? `${count(omitted)} events are not drawn; zoom in for them.` : '',
      ...new Set(answer.missing?.map(({cause}) => `Part of the history is lost: ${cause}.`)),
    ].join(' ').trim();
  }
}
