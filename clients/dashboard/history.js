// The estimates that a page has seen of one stream, in order of time, and what happened between.

const MAX_NUMBERS = 2e6; // kept in all, so that a page can stay open for months
const MAX_POINTS = 20000;
const MAX_MARKS = 500;
const MARKED_FLAGS = ['reset', 'shift'];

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

const toPoint = estimate => Object.assign(slimLaws(estimate), {x: estimate.t / 1e6});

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

export class History {
  points = []; // estimates, each with x in milliseconds
  marks = []; // {x, kind, label}
  holeAfter = null; // the seq after which the feed first skipped estimates, since the last fill
  #gap = false;
  #fetched = null; // the newest estimate of the past, which the feed may yet have to reach

  get last() {
    return this.points.at(-1);
  }

  mark(x, kind, label = kind) {
    this.marks.push({x, kind, label});
    if (this.marks.length > MAX_MARKS) this.marks.shift();
  }

  // The next estimate does not follow on from the last.
  interrupt() {
    this.#gap = true;
  }

  // The daemon forgot the stream, whose seq starts again.
  expire() {
    this.#fetched = null;
  }

  // Under other names of states or channels, earlier numbers would be drawn as what they are not.
  keepOnly(hash) {
    this.points = this.points.filter(point => point.model === hash);
  }

  // The daemon's own short record, of which some may be here already.
  addPast(estimates) {
    const last = this.last;
    const goesOn = last && estimates.at(-1)?.t >= last.t;
    const isNew = ({t, seq}) => !goesOn || t > last.t || (t === last.t && seq > last.seq);
    this.#fetched = null;
    estimates.filter(isNew).forEach(estimate => this.add(estimate));
    this.#fetched = estimates.at(-1);
  }

  add(estimate) {
    if (estimate.seq <= this.#fetched?.seq) return;
    this.#fetched = null;
    const last = this.last;
    const point = toPoint(estimate);
    if (point.x < last?.x) { // the stream began again, at an earlier time
      this.points = [];
      this.marks = [];
    }
    if (last) this.#markChanges(last, point);
    this.#gap = false;
    this.points.push(point);
    this.#bound(point);
  }

  // Puts in place those of the estimates that the feed skipped.
  fill(estimates) {
    if (!estimates.length) return;
    const tail = this.points.splice(search(this.points, estimates[0].t / 1e6));
    const known = new Set(tail.map(point => point.seq));
    const skipped = estimates.filter(({seq}) => !known.has(seq) && seq < tail.at(-1)?.seq);
    const merged = [...tail, ...skipped.map(toPoint)].sort((a, b) => a.x - b.x || a.seq - b.seq);
    const before = this.last;
    this.points = this.points.concat(merged);
    this.marks = this.marks.filter(({kind, x}) => kind !== 'reload' || x < (merged[0]?.x ?? Infinity));
    merged.forEach((point, i) => {
      const previous = merged[i - 1] ?? before;
      if (previous && point.model !== previous.model) this.mark(point.x, 'reload');
    });
    this.#bound(this.last);
  }

  #markChanges(last, point) {
    const restarted = point.seq <= last.seq;
    point.afterGap = restarted || (this.#gap && point.seq > last.seq + 1);
    if (restarted || point.x < last.x) this.holeAfter = null;
    else if (point.seq > last.seq + 1) this.holeAfter ??= last.seq;
    if (point.afterGap) this.mark(point.x, restarted ? 'restart' : 'gap');
    if (point.model !== last.model) this.mark(point.x, 'reload');
    for (const flag of MARKED_FLAGS) {
      if (point.flags.includes(flag)) this.mark(point.x, flag);
    }
  }

  // When full, the older half loses every other point: the distant past gets coarser, not shorter.
  #bound(point) {
    const numbers = 50 + 4 * (point.y.length + (point.reference?.mean?.length ?? 0));
    const limit = Math.min(MAX_POINTS, MAX_NUMBERS / numbers);
    if (this.points.length > limit) {
      this.points = this.points.filter((p, i) => i % 2 === 0 || i > limit / 2 || p.afterGap);
    }
  }

  // About `most` points of [from, to], and one beyond each end. The choice holds still as the
  // window slides, and keeps outliers.
  between(from, to, most) {
    const start = Math.max(search(this.points, from) - 1, 0);
    const end = Math.min(search(this.points, to + 1e-3) + 1, this.points.length);
    const stride = 2 ** Math.max(Math.ceil(Math.log2((end - start) / most)), 0);
    return this.points.slice(start, end).filter((point, i, all) =>
      (start + i) % stride === 0 || i === all.length - 1 || point.afterGap ||
      point.flags.includes('outlier'));
  }
}
