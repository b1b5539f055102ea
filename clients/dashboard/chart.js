// One panel of panels.js, drawn by dygraphs. dygraphs writes labels as HTML, so it is given none of
// the user's names: the title and the legend are made here.
import {element, fill, span} from './dom.js';
import {age, duration, measured, moment, number, zone} from './format.js';
import {drawFilled, drawOutlined, drawOverlay} from './overlay.js';
import {colour} from './theme.js';
import {search} from './trace.js';

const Z95 = 1.959964;
const BAND_REACH = 0.6; // how far a band may stretch the scale, in ranges of the values
const OUTLIER_REACH = 1; // likewise for an outlier
const MARGIN = 0.08;
const GAP = [NaN, NaN, NaN];

Dygraph.PLUGINS = Dygraph.PLUGINS.filter(plugin => plugin !== Dygraph.Plugins.Legend);

// The values set the scale. A wild outlier, or the wide band of a stream's first ticks, only
// stretches it so far.
function scale(cells, outliers, {floor, guide}) {
  const extent = values => values.reduce(
      ([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
  const [low, high] = extent([...cells.map(cell => cell[1]), ...guide ? [guide] : []]);
  if (low > high) return [0, 1];
  const widths = cells.map(cell => cell[2] - cell[0]).filter(Boolean).sort((a, b) => a - b);
  const reach = Math.max(BAND_REACH * (high - low), widths[widths.length >> 1] ?? 0);
  const [bandLow, bandHigh] = extent(cells.flat());
  const [wildLow, wildHigh] = extent(outliers.map(([, value]) => value));
  const room = OUTLIER_REACH * (high - low + reach);
  const bottom =
      floor ?? Math.min(low, Math.max(bandLow, low - reach), Math.max(wildLow, low - room));
  const top = Math.max(high, Math.min(bandHigh, high + reach), Math.min(wildHigh, high + room));
  const margin = MARGIN * (top - bottom || Math.abs(top) || 1);
  return [floor ?? bottom - margin, top + margin];
}

const turn = (value, period) => period ? value - period * Math.floor(value / period) : value;

// Angles are drawn within half a turn of their mean direction, so that 359 lies next to 1.
function unwrapper(points, period) {
  if (!period) return value => value;
  const sum = of => points.reduce((total, p) => total + of(2 * Math.PI * p.value / period), 0);
  const least = (Math.atan2(sum(Math.sin), sum(Math.cos)) / Math.PI - 1) * period / 2;
  return value => least + turn(value - least, period);
}

function timeLabel(date, granularity, options) {
  if (granularity < Dygraph.Granularity.SECONDLY) {
    const digits = granularity < Dygraph.Granularity.HUNDRED_MILLISECONDLY ? 3 : 1;
    return new Date(date).toLocaleTimeString('en-GB',
        {hour: '2-digit', minute: '2-digit', second: '2-digit', fractionalSecondDigits: digits});
  }
  const label = Dygraph.dateAxisLabelFormatter(new Date(date), granularity, options);
  return /^00:00$/.test(label) ?
      new Date(date).toLocaleDateString(undefined, {month: 'short', day: 'numeric'}) : label;
}

function valueLabel(value) {
  const tidy = Number(value.toPrecision(12));
  return tidy && (Math.abs(tidy) < 1e-4 || Math.abs(tidy) >= 1e8) ? tidy.toExponential() : `${tidy}`;
}

export class Chart {
  #graph = null;
  #frame = null;
  #points = []; // for each line
  #outliers = [];
  #hovered = null;
  #visible = false;

  constructor(panel, {onZoom, onPress}) {
    Object.assign(this, {panel, onZoom, onPress});
    this.hidden = new Set();
    this.when = span('hint', '');
    this.keys = panel.lines.map(line => this.#key(line));
    this.canvas = element('div');
    this.zone = span('zone', '');
    this.plot = element('div', {className: 'plot'}, this.canvas, this.zone);
    const title = element('h2', {className: 'grow'}, panel.title, element('small', {}, panel.note));
    const size = panel.major ? 'major' : panel.alone ? 'alone' : '';
    this.node = element('section', {className: `card panel ${size}`},
        element('div', {className: 'row'}, title, this.when,
            element('div', {className: 'keys'}, ...this.keys)), this.plot);
    // A model may have over a hundred charts: only those on the screen are drawn.
    this.observer = new IntersectionObserver(entries => {
      this.#visible = entries.at(-1).isIntersecting;
      this.#render();
    });
    this.observer.observe(this.node);
  }

  destroy() {
    this.observer.disconnect();
    this.#graph?.destroy();
  }

  // frame: {points(key), forecast, marks, range, newest}. `newest` is the time of the last tick, if
  // the view is live.
  draw(frame) {
    this.#frame = frame;
    this.#render();
  }

  #key(line) {
    const key = element('button', {
      type: 'button', className: `key ${line.tone} ${line.dots ? 'dots' : ''}`,
      ariaPressed: 'true', title: 'Show or hide', hidden: Boolean(line.pick),
      onclick: () => {
        if (!this.hidden.delete(line)) this.hidden.add(line);
        key.ariaPressed = String(!this.hidden.has(line));
        this.#render();
      },
    }, span('', line.label), element('b'));
    return key;
  }

  // The point that a line's key tells of: the one at or before the pointer, or else its last.
  #told(line, points) {
    if (this.#hovered === null) {
      const end = line.pick ? Infinity : this.#frame.range[1];
      return points.findLast(({x, value}) => value !== null && x <= end);
    }
    const inForecast = this.#hovered > this.#frame.forecast[0]?.t / 1e6;
    if (inForecast !== Boolean(line.pick)) return null;
    return points[search(points, this.#hovered + 1e-3) - 1];
  }

  #legend() {
    fill(this.when, this.#hovered === null ? '' : moment(this.#hovered));
    this.panel.lines.forEach((line, i) => {
      const point = this.#told(line, this.#points[i]);
      const text = !point ? '' :
          this.panel.digits ? number(point.value, this.panel.digits) :
          measured(point.value, Z95 * point.sd);
      const old = line.pick ? 0 : ((this.#hovered ?? this.#frame.newest) - point?.x) / 1000;
      const when = point && line.pick ? ` in ${duration(point.horizon)}` :
          old > 0 ? `, ${old < 1 ? duration(old) : age(old)} earlier` : '';
      fill(this.keys[i].lastChild, text + when);
      this.keys[i].lastChild.className = old > 0 && this.#hovered === null ? 'old' : '';
      this.keys[i].hidden = Boolean(line.pick) && !this.#frame.forecast.some(line.pick);
    });
  }

  #pointsOf(line) {
    const {pick, index: i} = line;
    if (this.hidden.has(line)) return [];
    if (!pick) return this.#frame.points(line.key);
    const known = this.#frame.forecast.filter(laws => Number.isFinite(pick(laws)?.mean?.[i]));
    return known.map(laws => ({
      x: laws.t / 1e6, horizon: laws.horizon, value: pick(laws).mean[i],
      sd: Math.sqrt(pick(laws).cov[i][i]),
    }));
  }

  // Lines are thinned one by one, so a row may have only some of them.
  #rows() {
    const {range, marks} = this.#frame;
    const row = (x, cell) => [x, ...this.panel.lines.map(line => line.pick ? null : cell)];
    const rows = [row(range[0], null), ...marks.filter(mark => mark.from < mark.x)
        .map(({from, x}) => row((Math.max(from, range[0]) + Math.min(x, range[1])) / 2, GAP))];
    const latest = new Map(); // the rows of each time, which several ticks may share
    const scaled = [];
    this.#outliers = [];
    const {period} = this.panel;
    const unwrap = unwrapper(this.#points.flat(), period);
    this.#points.forEach((points, i) => points.forEach(({x, value, sd, outlier}, k) => {
      const [y, margin] = [unwrap(value), Z95 * sd || 0];
      if (!latest.has(x)) latest.set(x, []);
      if (period && Math.abs(y - unwrap(points[k - 1]?.value)) > period / 2) {
        latest.get(x).push(Object.assign(row(x, null), {[i + 1]: GAP}));
      }
      let found = latest.get(x).find(cells => !cells[i + 1]);
      if (!found) latest.get(x).push(found = row(x, null));
      found[i + 1] = value === null ? GAP : [y - margin, y, y + margin];
      if (outlier) this.#outliers.push([x, y]);
      else if (value !== null && x >= range[0] && x <= range[1]) scaled.push(found[i + 1]);
    }));
    return {file: rows.concat(...latest.values()).sort((a, b) => a[0] - b[0]),
            valueRange: scale(scaled, this.#outliers, this.panel)};
  }

  #style() {
    // Bands that overlap would mix to grey, so only the one in front is filled.
    const filled = this.panel.lines.findLast(l => l.band && !l.pick && !this.hidden.has(l));
    const style = ({tone, dots, pick, band}, isFilled, points) => ({
      plotter: pick || isFilled ? drawFilled : band ? drawOutlined : Dygraph.Plotters.linePlotter,
      color: colour(tone), strokeWidth: dots ? 0 : tone === 'reading' ? 1.2 : 1.6,
      drawPoints: Boolean(dots) || points.length === 1, pointSize: 1.4,
      strokePattern: pick ? [4, 3] : null,
    });
    return {
      gridLineColor: colour('line'), axisLineColor: colour('line'),
      series: Object.fromEntries(this.panel.lines.map(
          (line, i) => [`s${i}`, style(line, line === filled, this.#points[i])])),
    };
  }

  #fixedOptions() {
    const hover = x => {
      this.#hovered = x;
      this.#legend();
    };
    let canvas = null;
    // Without dygraphs' touch handlers, a finger scrolls the page.
    const {mousedown, willDestroyContextMyself} = Dygraph.defaultInteractionModel;
    return {
      labels: ['t', ...this.panel.lines.map((_, i) => `s${i}`)],
      customBars: true, fillAlpha: 0.16, connectSeparatedPoints: true, drawGapEdgePoints: true,
      resizable: 'passive', gridLineWidth: 1, rightGap: 2, highlightCircleSize: 3,
      axes: {
        x: {ticker: Dygraph.dateTicker, axisLabelFormatter: timeLabel, pixelsPerLabel: 70,
            axisLabelWidth: 90, drawGrid: false},
        y: {axisLabelFormatter: value => valueLabel(turn(value, this.panel.period)),
            axisLabelWidth: 52, pixelsPerLabel: 18},
      },
      interactionModel: {
        willDestroyContextMyself,
        mousedown: (...event) => {
          this.onPress();
          mousedown(...event);
        },
        dblclick: () => this.onZoom(null),
      },
      zoomCallback: (from, to) => this.onZoom([from, to]),
      highlightCallback: (event, x) => hover(x),
      unhighlightCallback: () => hover(null),
      // Only this callback is lent the canvas, but it comes before the lines that would hide words.
      underlayCallback: context => canvas = context,
      drawCallback: graph => canvas && drawOverlay(canvas, graph.getArea(), graph,
          {marks: this.#frame.marks, outliers: this.#outliers, guide: this.panel.guide}),
    };
  }

  #render() {
    const frame = this.#frame;
    if (!this.#visible || !frame) return;
    this.#points = this.panel.lines.map(line => this.#pointsOf(line));
    fill(this.zone, zone(frame.range[1]));
    const {file, ...options} = {...this.#rows(), ...this.#style(), dateWindow: frame.range};
    if (this.#graph) this.#graph.updateOptions({file, ...options});
    else this.#graph = new Dygraph(this.canvas, file, {...this.#fixedOptions(), ...options});
    this.#legend();
  }
}
