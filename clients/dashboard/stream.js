// One stream, live.
import {Refusal, api, follow, repeat, report} from './api.js';
import {Chart} from './chart.js';
import {badge, button, element, fill, span} from './dom.js';
import * as format from './format.js';
import {alarmBadges, healthBadge} from './health.js';
import {History, slimLaws} from './history.js';
import {panelsOf} from './panels.js';
import {setOptions} from './route.js';
import {daemon, watchDaemon} from './status.js';

const EVERY_S = 0.1; // an estimate a frame
const FILL_RATE = 100; // ticks a second, below which the page fetches every estimate
const FRAME_MS = 100;
const FORECAST_MS = 500;
const FACTS_MS = 1000;
const AUTO_POINTS = 500; // in view when no span is chosen
const DRAWN_POINTS = 1500; // about one a pixel
const FORECAST_SHARE = 0.12; // of the span in view
const FORECAST_STEPS = 8;
const SPANS = {'Auto': '', '10 s': 10, '1 min': 60, '10 min': 600, '1 h': 3600, '1 d': 86400,
               '30 d': 2592000, 'All': 'all'};

const unlessRefused = error => {
  if (error instanceof Refusal) return null;
  throw error;
};

class StreamView {
  history = new History();
  charts = [];
  forecast = [];
  described = null; // what api/charts said
  layout = null;
  frozen = null; // while paused: {range, forecast}
  held = null; // live estimates, while the past is being fetched
  changed = false;

  constructor(name, options) {
    this.name = name;
    this.span = options.get('span') ?? '';
    this.state = span('', '');
    this.facts = element('div', {className: 'row facts'});
    this.panels = element('div', {className: 'panels'});
    this.notice = element('p', {className: 'card empty'}, 'Waiting for this stream’s first tick.');
    this.pause = button('Pause', () => this.zoom(this.frozen ? null : this.range()));
    const hint = 'Bands hold 95%. Red rings are outliers. Drag to zoom, double-click to go live.';
    this.nodes = [
      element('div', {className: 'row'}, element('h1', {}, name), this.state, span('grow', ''),
          this.spanMenu(), this.pause, this.shareButton()),
      this.facts, this.notice, this.panels, element('p', {className: 'hint'}, hint),
    ];
  }

  spanMenu() {
    const menu = element('select', {ariaLabel: 'Time in view'},
        ...Object.entries(SPANS).map(([text, value]) => element('option', {value}, text)));
    menu.value = this.span;
    menu.onchange = () => {
      this.span = menu.value;
      setOptions({span: this.span});
      this.zoom(null);
    };
    return menu;
  }

  shareButton() {
    const share = button('Copy link', async () => {
      await navigator.clipboard.writeText(location.href);
      fill(share, 'Copied');
      setTimeout(() => fill(share, 'Copy link'), 1500);
    });
    share.hidden = !isSecureContext; // only there do browsers lend the clipboard
    return share;
  }

  // Pauses on a range of time, or goes live with null. Estimates are collected either way.
  zoom(range) {
    if (range && `${range}` === `${this.frozen?.range}`) return;
    const {forecast, until} = this.frozen ?? {forecast: this.forecast, until: this.history.last?.x};
    this.frozen = range && {range, forecast, until};
    fill(this.pause, range ? 'Resume' : 'Pause');
    this.pause.classList.toggle('active', Boolean(range));
    this.changed = !range || `${range}` !== `${this.drawn}`;
  }

  // The milliseconds of the past in view. They follow the stream's own clock, so that a replayed
  // recording looks as it did live.
  past() {
    const {points, last} = this.history;
    if (Number(this.span) > 0) return 1000 * this.span;
    const first = this.span === 'all' ? points[0] : points.at(-AUTO_POINTS) ?? points[0];
    return last.x - first.x || 1000;
  }

  range() {
    if (!this.history.last) return null;
    const now = this.history.last.x;
    const ahead = this.forecast.length ? FORECAST_SHARE : 0.01;
    return [now - this.past(), now + ahead * this.past()];
  }

  add(estimate) {
    if (this.held) this.held.push(estimate);
    else this.history.add(estimate);
    this.changed ||= !this.frozen;
  }

  alarm({alarm, on}) {
    if (on && this.history.last) this.history.mark(this.history.last.x, 'alarm', alarm);
  }

  // Makes the charts again when a reload changes what there is to show.
  arrange() {
    const model = daemon.models?.find(m => m.hash && m.name === this.name.split('.')[0]);
    if (!model || model.hash !== this.described?.hash) return;
    const {measures} = this.described;
    const panels = panelsOf({...model, measures}, this.history.last.variational?.mean?.length ?? 0);
    const layout = JSON.stringify(panels);
    if (layout === this.layout) return;
    const names = JSON.stringify([model.state, model.channels]);
    if (this.names && names !== this.names) this.history.keepOnly(model.hash);
    Object.assign(this, {layout, names});
    this.close();
    this.charts = panels.map(panel => new Chart(panel, range => this.zoom(range)));
    this.panels.classList.toggle('led', panels.length > 1 && panels[0].major);
    this.panels.replaceChildren(...this.charts.map(chart => chart.node));
    this.notice.hidden = true;
  }

  draw() {
    if (!this.changed || !this.history.last || document.hidden) return;
    this.changed = false;
    this.arrange();
    if (!this.history.last) return;
    const {range, forecast, until} =
        this.frozen ?? {range: this.range(), forecast: this.forecast, until: Infinity};
    const points = this.history.between(...range, DRAWN_POINTS).filter(point => point.x <= until);
    this.drawn = range;
    for (const chart of this.charts) chart.draw({points, forecast, range, marks: this.history.marks});
  }

  async loadForecast() {
    if (!this.history.last || this.frozen || document.hidden) return;
    const step = FORECAST_SHARE * this.past() / 1000 / FORECAST_STEPS;
    const seconds = Array.from({length: FORECAST_STEPS + 1}, (_, i) => i * step);
    const laws = await api('forecast', {stream: this.name, seconds}).catch(unlessRefused);
    const forecast = (laws ?? []).map(law => ({...slimLaws(law), x: law.t / 1e6, isForecast: true}));
    this.changed ||= !this.frozen && JSON.stringify(forecast) !== JSON.stringify(this.forecast);
    this.forecast = forecast;
  }

  async loadFacts() {
    if (document.hidden) return;
    const described = await api('charts', {stream: this.name}).catch(unlessRefused);
    this.changed ||= described?.hash !== this.described?.hash;
    this.described = described;
    const row = described?.stream;
    const last = this.history.last;
    fill(this.state, ...row ? [healthBadge(row), ...alarmBadges(row)] : []);
    if (!row || !last) return;
    fill(this.facts, ...[
      format.rate(row.rate), `last tick ${format.age(row.age)} ago`, format.moment(last.x),
      `tick ${format.count(last.seq)}`,
    ].map(text => span('', text)),
    element('a', {href: '#/models', className: 'hash'}, element('code', {}, last.model)),
    ...last.flags.map(flag => badge('muted', flag)));
  }

  // The feed brings only what is new. It opens before the past is fetched, so that nothing falls
  // between the two, and what it brings meanwhile has to wait.
  async catchUp() {
    const held = this.held = [];
    const recent = await api('recent', {stream: this.name}).catch(() => []);
    if (this.held !== held) return; // a later connection took over
    this.held = null;
    this.history.addPast(recent);
    this.changed ||= !this.frozen;
    held.forEach(estimate => this.add(estimate));
    await Promise.all([this.loadFacts(), this.loadForecast()]);
  }

  // Agents send in batches, of which the feed passes only the first tick and the last.
  async fillHoles() {
    const after = this.history.holeAfter;
    if (after === null || !(this.described?.stream.rate < FILL_RATE)) return;
    this.history.holeAfter = null;
    this.history.fill(await api('recent', {stream: this.name, after}));
    this.changed ||= !this.frozen;
  }

  close() {
    for (const chart of this.charts) chart.destroy();
  }
}

export function showStream(view, {name, options}, signal) {
  const page = new StreamView(name, options);
  view.replaceChildren(...page.nodes);
  signal.addEventListener('abort', () => page.close());
  const redraw = () => page.changed = true;
  addEventListener('themechange', redraw, {signal});
  watchDaemon(signal, () => page.frozen || redraw());
  follow({streams: name, every: EVERY_S, flags: 'outlier,shift,reset'}, {
    open: () => page.catchUp().catch(report),
    message: estimate => page.add(estimate),
    alarm: event => page.alarm(event),
    expired: () => page.history.expire(),
    gap: () => page.history.interrupt(),
    refusal: error => fill(page.notice, error.message),
  }, signal);
  repeat(signal, FRAME_MS, async () => page.draw());
  repeat(signal, FORECAST_MS, () => page.loadForecast());
  repeat(signal, FACTS_MS, () => page.loadFacts().then(() => page.fillHoles()));
}
