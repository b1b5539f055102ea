// The estimates that a page has seen of one stream, in order of time, and what happened between.
import {age, count} from './format.js';

const MAX_NUMBERS = 2e6; // kept in all, so that a page can stay open for months
const MAX_POINTS = 20000;
const MAX_MARKS = 500;
const MARKED_FLAGS = ['reset', 'shift'];

// A pause is an outage if it is so many times the longest of the latest ones.
const OUTAGE_FACTOR = 5;
const PAUSES_KEPT = 50;
const PAUSES_NEEDED = 5;

// A covariance matrix is most of an estimate's size, and charts need only its diagonal.
function slim(law) {
  if (!law?.cov) return;
  law.sd = law.cov.map((row, i) => row?.[i] == null ? null : Math.sqrt(row[i]));
  delete law.cov;
}

export function slimLaws(point) {
  for (const engine of ['reference', 'filterformer', 'variational']) {
    [point[engine], point[engine]?.denoised, point[engine]?.y].forEach(slim);
  }
  return point;
}

// The index of the first point at or after x.
function search(points, x) {
  let low = 0;
  for (let high = points.length; low < high;) {
    const middle = (low + high) >> 1;
    if (points[middle].x < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Of each run of `stride` ticks, keeps the first and those with a channel's lowest or highest
// reading. Runs go by seq, so the choice holds still as a window slides. Both ends of a gap stay.
function thin(points, stride) {
  const kept = new Set([points.at(-1)]);
  const run = point => Math.floor(point.seq / stride);
  for (let start = 0, end; start < points.length; start = end) {
    const first = points[start];
    const lowest = first.y.map(() => first);
    const highest = [...lowest];
    for (end = start + 1; end < points.length && run(points[end]) === run(first); end++) {
      points[end].y.forEach((value, j) => {
        if (value === null) return;
        if (value < (lowest[j].y[j] ?? Infinity)) lowest[j] = points[end];
        if (value > (highest[j].y[j] ?? -Infinity)) highest[j] = points[end];
      });
    }
    for (const point of [first, ...lowest, ...highest]) kept.add(point);
  }
  return points.filter((point, i) => kept.has(point) || point.afterGap || points[i + 1].afterGap);
}

// How many ticks the points stand for, since some may have been thinned before.
const ticksIn = points => points.reduce(
    (sum, point, i) => sum + (i && !point.afterGap ? point.seq - points[i - 1].seq : 1), 0);

export const alarmMark = (x, alarm, on) =>
  ({x, kind: on ? 'alarm' : 'cleared', label: `${alarm} ${on ? 'on' : 'off'}`});

export class History {
  points = []; // estimates, each with x in milliseconds
  marks = []; // {x, kind, label}, and `from` for one that covers a span
  wholeSince = Infinity; // the time from which no tick is missing here
  #pauses = [];

  get last() {
    return this.points.at(-1);
  }

  // Under other names of states or channels, earlier numbers would be drawn as what they are not.
  keepOnly(hash) {
    this.points = this.points.filter(point => point.model === hash);
    this.wholeSince = this.points[0]?.x ?? Infinity;
  }

  // `restarted` says that the stream began again since the last estimate.
  add(estimate, restarted) {
    const point = Object.assign(slimLaws(estimate), {x: estimate.t / 1e6});
    if (point.x < this.last?.x || point.y.length !== this.last?.y.length) {
      this.points = [];
      this.marks = [];
      this.#pauses = [];
    }
    if (point.seq !== this.last?.seq + 1) this.wholeSince = point.seq === 1 ? -Infinity : point.x;
    if (this.last) this.#markBetween(this.last, point, restarted);
    for (const flag of MARKED_FLAGS) {
      if (point.flags.includes(flag)) this.#mark({x: point.x, kind: flag});
    }
    for (const [alarm, on] of Object.entries(point.turned ?? {})) {
      this.#mark(alarmMark(point.x, alarm, on));
    }
    this.points.push(point);
    this.#bound(point);
  }

  // About `most` points of [from, to], and one beyond each end.
  between(from, to, most) {
    const start = Math.max(search(this.points, from) - 1, 0);
    const points = this.points.slice(start, search(this.points, to + 1e-3) + 1);
    if (points.length <= most) return points;
    return thin(points, 2 ** Math.ceil(Math.log2(3 * ticksIn(points) / most)));
  }

  #mark(mark) {
    this.marks.push({label: mark.kind, ...mark});
    if (this.marks.length <= MAX_MARKS) return;
    // A stream that is too fast to follow has gaps all the time, which must not push alarms out.
    this.marks.splice(Math.max(this.marks.findIndex(({kind}) => kind === 'gap'), 0), 1);
  }

  #isOutage(pause) {
    if (pause === 0) return false;
    const limit = this.#pauses.length < PAUSES_NEEDED ?
        Infinity : OUTAGE_FACTOR * Math.max(...this.#pauses);
    this.#pauses.push(Math.min(pause, limit)); // so a feed that slows down is soon followed
    if (this.#pauses.length > PAUSES_KEPT) this.#pauses.shift();
    return pause > limit;
  }

  #markBetween(last, point, restarted) {
    const skipped = point.seq - last.seq - 1;
    const pause = point.x - last.x;
    const label = skipped > 0 && !restarted ? `${count(skipped)} ticks not shown` :
        restarted || this.#isOutage(pause) ? `no ticks for ${age(pause / 1000)}` : null;
    point.afterGap = Boolean(label);
    if (label) this.#mark({from: last.x, x: point.x, kind: 'gap', label});
    if (restarted) this.#mark({x: point.x, kind: 'restart'});
    if (point.model !== last.model) this.#mark({x: point.x, kind: 'reload'});
  }

  // When full, the older half is thinned: the distant past gets coarser before it gets shorter.
  #bound(point) {
    const numbers = 50 + 4 * (point.y.length + (point.reference?.mean?.length ?? 0));
    const limit = Math.min(MAX_POINTS, MAX_NUMBERS / numbers);
    if (this.points.length <= limit) return;
    const older = this.points.splice(0, limit >> 1);
    const stride = ticksIn(older) / older.length * 4 * (1 + 2 * point.y.length);
    this.wholeSince = Math.max(this.wholeSince, this.points[0].x);
    this.points = thin(older, stride).slice(-(limit >> 2)).concat(this.points);
  }
}
