// One panel of panels.js, drawn by dygraphs. dygraphs writes labels as HTML, so it is given none of
// the user's names: the title and the legend are made here.
import {element, fill, span} from './dom.js';
import {count, duration, measured, moment, number} from './format.js';
import {drawFilled, drawOutlined, drawOverlay} from './overlay.js';
import {colour} from './theme.js';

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
  #points = [];
  #outliers = [];
  #hovered = null;
  #visible = false;

  constructor(panel, {onZoom, onPress}) {
    Object.assign(this, {panel, onZoom, onPress});
    this.hidden = new Set();
    this.when = span('hint', '');
    this.keys = panel.series.map(series => this.#key(series));
    this.canvas = element('div');
    this.plot = element('div', {className: 'plot'}, this.canvas);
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

  // frame: {points, forecast, marks, range}
  draw(frame) {
    this.#frame = frame;
    this.#render();
  }

  #key(series) {
    const key = element('button', {
      type: 'button', className: `key ${series.tone} ${series.dots ? 'dots' : ''}`,
      ariaPressed: 'true', title: 'Show or hide',
      onclick: () => {
        if (!this.hidden.delete(series)) this.hidden.add(series);
        key.ariaPressed = String(!this.hidden.has(series));
        this.#render();
      },
    }, span('', series.label), element('b'));
    return key;
  }

  #legend() {
    const hovered = this.#hovered === null ? null :
        this.#points.findLast(point => point.x === this.#hovered);
    fill(this.when, hovered ? moment(hovered.x) : '');
    const newest = this.#frame.points.at(-1);
    this.panel.series.forEach((series, i) => {
      const point = hovered ?? this.#points.findLast(p => this.#read(series, p));
      const value = point && this.#read(series, point);
      const text = !value ? '' : this.panel.floor === 0 ? number(value[0]) : measured(...value);
      const missed = value && !hovered && !series.ahead ? newest.seq - point.seq : 0;
      const when = value && series.ahead ? ` in ${duration(point.horizon)}` :
          value && !hovered && point.isStored && !newest.isStored ? ', earlier' :
          missed > 0 ? `, ${count(missed)} ${missed === 1 ? 'tick' : 'ticks'} ago` : '';
      fill(this.keys[i].lastChild, text + when);
      this.keys[i].lastChild.className = missed > 0 ? 'old' : '';
      if (series.ahead) this.keys[i].hidden = !this.#frame.forecast.length;
    });
  }

  #read(series, point) {
    const applies = !this.hidden.has(series) && Boolean(series.ahead) === Boolean(point.isForecast);
    return applies ? series.read(point) : null;
  }

  #rows() {
    const rows = [];
    const scaled = [];
    this.#outliers = [];
    for (const point of this.#points) {
      if (point.afterGap) rows.push([point.x, ...this.panel.series.map(() => GAP)]);
      rows.push([point.x, ...this.panel.series.map(series => {
        const [value, margin = 0] = this.#read(series, point) ?? [];
        if (value === undefined) return null;
        const cell = [value - margin, value, value + margin];
        if (series.isOutlier?.(point)) this.#outliers.push([point.x, value]);
        else scaled.push(cell);
        return cell;
      })]);
    }
    return {file: rows, valueRange: scale(scaled, this.#outliers, this.panel)};
  }

  #style() {
    // Bands that overlap would mix to grey, so only the one in front is filled.
    const filled = this.panel.series.findLast(s => s.band && !s.ahead && !this.hidden.has(s));
    const style = ({tone, dots, ahead, band}, isFilled) => ({
      plotter: ahead || isFilled ? drawFilled : band ? drawOutlined : Dygraph.Plotters.linePlotter,
      color: colour(tone), strokeWidth: dots ? 0 : tone === 'reading' ? 1.2 : 1.6,
      drawPoints: Boolean(dots) || this.#frame.points.length === 1, pointSize: 1.4,
      strokePattern: ahead ? [4, 3] : null,
    });
    return {
      gridLineColor: colour('line'), axisLineColor: colour('line'),
      series: Object.fromEntries(
          this.panel.series.map((series, i) => [`s${i}`, style(series, series === filled)])),
    };
  }

  #fixedOptions() {
    const hover = x => {
      this.#hovered = x;
      this.#legend();
    };
    // Without dygraphs' touch handlers, a finger scrolls the page.
    const {mousedown, willDestroyContextMyself} = Dygraph.defaultInteractionModel;
    return {
      labels: ['t', ...this.panel.series.map((_, i) => `s${i}`)],
      customBars: true, fillAlpha: 0.16, connectSeparatedPoints: true, drawGapEdgePoints: true,
      resizable: 'passive', gridLineWidth: 1, rightGap: 2, highlightCircleSize: 3,
      axes: {
        x: {ticker: Dygraph.dateTicker, axisLabelFormatter: timeLabel, pixelsPerLabel: 90,
            axisLabelWidth: 90, drawGrid: false},
        y: {axisLabelFormatter: valueLabel, axisLabelWidth: 52, pixelsPerLabel: 18},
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
      underlayCallback: (context, area, graph) => drawOverlay(context, area, graph,
          {marks: this.#frame.marks, outliers: this.#outliers, guide: this.panel.guide}),
    };
  }

  #render() {
    const frame = this.#frame;
    if (!this.#visible || !frame?.points.length) return;
    this.#points = [...frame.points, ...frame.forecast].sort((a, b) => a.x - b.x);
    const {file, ...options} = {...this.#rows(), ...this.#style(), dateWindow: frame.range};
    if (this.#graph) this.#graph.updateOptions({file, ...options});
    else this.#graph = new Dygraph(this.canvas, file, {...this.#fixedOptions(), ...options});
    this.#legend();
  }
}
