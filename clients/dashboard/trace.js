// One stream's series and marks, gathered from answers in the form of api/history.
//
// A point is {x, value, sd, outlier}, with x in milliseconds. A mark is {x, kind, label, seq}. One
// that covers a span has `from`, and one that no tick has followed yet is `open`.
import {age, count} from './format.js';

const MAX_POINTS = 20000; // of a series, so that a page can stay open for months
const MAX_POINTS_IN_ALL = 1e6;
const MAX_MARKS = 2000;

// A missing estimate breaks its line, while a missing reading is simply not drawn.
const DOTTED = ['reading', 'nis'];

export const keyOf = ({kind, engine, name}) => `${kind} ${engine ?? ''} ${name}`;

// The index of the first point at or after x.
export function search(points, x) {
  let low = 0;
  for (let high = points.length; low < high;) {
    const middle = (low + high) >> 1;
    if (points[middle].x < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

// At most about `most` points: the ends, and each cell's lowest and highest. Cells are a power of
// two wide, so the choice holds still as a window slides.
export function thin(points, most) {
  if (points.length <= most) return points;
  const width = 2 ** Math.ceil(Math.log2(2 * (points.at(-1).x - points[0].x) / most)) || 1;
  const cell = point => Math.floor(point.x / width);
  const kept = new Set([points[0]]);
  for (let start = 0, end; start < points.length; start = end) {
    let [low, high] = [start, start];
    for (end = start; end < points.length && cell(points[end]) === cell(points[start]); end++) {
      const {value} = points[end];
      if (value !== null && value < (points[low].value ?? Infinity)) low = end;
      if (value !== null && value > (points[high].value ?? -Infinity)) high = end;
    }
    kept.add(points[Math.min(low, high)]).add(points[Math.max(low, high)]);
  }
  return [...kept.add(points.at(-1))];
}

export const outageMark = (from, x, seq) =>
  ({from, x, seq, kind: 'gap', label: `no ticks for ${age((x - from) / 1000)}`});

function markOf({event, t, at = t, seq, until, alarm, on, ticks}) {
  const place = {x: (at ?? t) / 1e6, open: at === null, seq};
  if (event === 'outage') return until === null ? [] : outageMark(place.x, until / 1e6, seq);
  if (event === 'alarm') {
    const label = `${alarm} ${on ? 'on' : 'off'}`;
    return {...place, alarm, kind: on ? 'alarm' : 'cleared', label};
  }
  const label = event === 'taken_back' ? `${count(ticks)} misdated, taken back` : event;
  return {...place, kind: event, label};
}

const damageMark = ({from, to}) =>
  ({from: from === null ? -Infinity : from / 1e6, x: to === null ? Infinity : to / 1e6,
    kind: 'gap', label: 'lost from the journal'});

export const idOf = ({seq, label}) => `${seq} ${label}`;

export class Trace {
  series = new Map(); // by keyOf: {kind, engine, name, points}
  marks = [];
  exactSince = -Infinity; // no point is thinned after this time
  markedSince = -Infinity; // and no mark is left out after this

  add({series, events, missing = [], to, events_omitted: omitted}) {
    for (const {kind, engine, name, t, value, sd, outliers, resolution} of series) {
      const key = keyOf({kind, engine, name});
      if (!this.series.has(key)) this.series.set(key, {kind, engine, name, points: []});
      const added = t.map((ns, i) => ({x: ns / 1e6, value: value[i], sd: sd?.[i]}));
      for (const i of outliers ?? []) added[i].outlier = true;
      this.#extend(this.series.get(key),
          DOTTED.includes(kind) ? added.filter(point => point.value !== null) : added);
      if (resolution) this.exactSince = Math.max(this.exactSince, to / 1e6);
    }
    if (omitted) this.markedSince = to / 1e6;
    this.mark([...events.flatMap(markOf), ...missing.map(damageMark)]);
  }

  mark(marks) {
    this.marks = this.marks.concat(marks);
    if (this.marks.length <= MAX_MARKS) return;
    this.markedSince = this.marks.splice(0, this.marks.length - MAX_MARKS).at(-1).x;
  }

  // Keeps the points whose times pass the test.
  keep(test) {
    for (const {points} of this.series.values()) {
      while (points.length && !test(points.at(-1).x)) points.pop();
    }
  }

  // When full, the older half is thinned: the distant past gets coarser, and never shorter.
  #extend(series, added) {
    const inOrder = !(added[0]?.x < series.points.at(-1)?.x);
    series.points.push(...added);
    if (!inOrder) series.points.sort((a, b) => a.x - b.x);
    const limit = Math.min(MAX_POINTS, MAX_POINTS_IN_ALL / this.series.size);
    if (series.points.length <= limit) return;
    const older = series.points.splice(0, series.points.length - (limit >> 1));
    this.exactSince = Math.max(this.exactSince, older.at(-1).x);
    series.points = thin(older, limit >> 2).concat(series.points);
  }
}
