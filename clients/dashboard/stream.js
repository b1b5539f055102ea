// One stream, live.
import {Refusal, api, repeat, report} from './api.js';
import {Chart} from './chart.js';
import {badge, button, element, fill, select, span, streamName} from './dom.js';
import * as format from './format.js';
import {alarmBadges, healthBadge, judge} from './health.js';
import {panelsOf} from './panels.js';
import {RefusalTable} from './refusals.js';
import {setOptions} from './route.js';
import {daemon, watchDaemon} from './status.js';
import {Timeline} from './timeline.js';

const LIVE_MS = 200;
const FRAME_MS = 100;
const FORECAST_MS = 500;
const FORECAST_SHARE = 0.12; // of the span in view
const FORECAST_STEPS = 8;
const SPANS = {'Auto': '', '10 s': 10, '1 min': 60, '10 min': 600, '1 h': 3600, '1 d': 86400,
               '30 d': 2592000, 'All': 'all'};

const unlessRefused = error => {
  if (error instanceof Refusal && error.status !== 401) return null;
  throw error;
};

class StreamView {
  charts = [];
  forecast = [];
  row; // the stream's, as in the list; null if the daemon does not know it
  model = null; // the last that api/models and api/charts both described
  layout = null;
  frozen = null; // while paused: {range, forecast, until}
  pressed = false; // a button is down on a chart, which holds still for a drag
  followed = false; // api/live has answered
  changed = false;

  constructor(name, options) {
    this.name = name;
    this.modelName = name.split('.')[0];
    this.timeline = new Timeline(name);
    this.span = options.get('span') ?? '';
    const range = [options.get('from'), options.get('to')].map(Date.parse);
    this.state = span('', '');
    this.alert = element('p', {className: 'notice large', role: 'alert', hidden: true});
    this.paused = element('p', {className: 'notice warn', hidden: true});
    this.storedNote = element('p', {className: 'notice muted', hidden: true});
    this.refusals = new RefusalTable();
    this.facts = element('div', {className: 'row facts'});
    this.panels = element('div', {className: 'panels'});
    this.notice = element('p', {className: 'card empty', hidden: true},
        'No estimate to show until the next tick.');
    this.pause = button('Pause', () => this.zoom(this.frozen ? null : this.range()));
    const hint = 'Bands hold 95%. Red rings are outliers. Drag to zoom, double-click to go live.';
    this.nodes = [
      element('div', {className: 'row'}, element('h1', {title: name}, ...streamName(name)),
          this.state, span('grow', ''),
          element('div', {className: 'row'}, this.spanMenu(), this.pause, this.shareButton())),
      this.facts, this.alert, this.refusals.node, this.paused, this.storedNote, this.notice,
      this.panels, element('p', {className: 'hint'}, hint),
    ];
    if (range[0] < range[1]) this.zoom(range);
  }

  spanMenu() {
    return select('Time in view', Object.entries(SPANS), this.span, value => {
      this.span = value;
      this.zoom(null);
    });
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
    const {forecast, until} =
        this.frozen ?? {forecast: this.forecast, until: this.timeline.last?.x ?? Infinity};
    this.frozen = range && {range, forecast, until};
    fill(this.pause, range ? 'Resume' : 'Pause');
    this.pause.classList.toggle('active', Boolean(range));
    this.changed = !range || `${range}` !== `${this.drawn}`;
    const [from, to] = range ? [Math.floor(range[0]), Math.ceil(range[1])] : [];
    const iso = ms => range && new Date(ms).toISOString();
    setOptions({span: this.span, from: iso(from), to: iso(to)});
    this.paused.hidden = !range;
    if (range) fill(this.paused, `Paused on ${format.moment(from)} to ${format.moment(to)}`);
  }

  // The milliseconds of the past in view. They follow the stream's own clock, so that a replayed
  // recording looks as it did live.
  past() {
    if (Number(this.span) > 0) return 1000 * this.span;
    return (this.span === 'all' ? this.timeline.reach : this.timeline.autoReach) || 1000;
  }

  // The stream's numbers are not current.
  get isOld() {
    return !this.row || judge(this.row).tone === 'bad';
  }

  range() {
    if (!this.timeline.last) return null;
    const [now, past] = [this.timeline.last.x, this.past()];
    const needsRoom = this.forecast.length || this.isOld || this.timeline.marks.at(-1)?.open;
    return [now - past, now + (needsRoom ? FORECAST_SHARE : 0.01) * past];
  }

  async loadLive() {
    const wasKnown = this.timeline.hasBeenLive;
    if (!await this.timeline.follow().finally(() => this.followed = true)) return;
    this.changed ||= !this.frozen || !wasKnown;
    if (!wasKnown) await this.loadFacts().then(() => this.loadForecast());
  }

  async loadStored() {
    if (!this.followed || document.hidden) return;
    const isChosen = Number(this.span) > 0 || this.span === 'all';
    const view = this.frozen?.range ?? (isChosen ? this.span : '');
    const reading = () => view && this.showNote(this.timeline.note || 'Reading the journal…');
    if (!await this.timeline.recall(view, reading)) return;
    this.showNote(this.timeline.note);
    this.changed = true;
    await this.loadForecast(); // its horizon goes by the span in view
  }

  showNote(text) {
    this.storedNote.hidden = !text;
    fill(this.storedNote, text);
  }

  // Makes the charts again when there are other things to show.
  arrange(range) {
    const panels = range ? panelsOf(this.timeline.series, this.model, range[0]) : [];
    const layout = JSON.stringify(panels);
    if (layout === this.layout) return;
    this.layout = layout;
    this.close();
    this.charts = panels.map(panel =>
      new Chart(panel, {onZoom: range => this.zoom(range), onPress: () => this.pressed = true}));
    this.panels.classList.toggle('led', panels.length > 1);
    this.panels.replaceChildren(...this.charts.map(chart => chart.node));
  }

  // What has happened since the last tick stays in a live view, at its edge if need be.
  marks([from, to]) {
    const {last, marks} = this.timeline;
    const placed = marks.map(mark => !mark.open || this.frozen ? mark :
        mark.x > to ? {...mark, x: to, label: `${mark.label} at ${format.clock(mark.x)}`} :
        {...mark, x: Math.max(mark.x, last.x)});
    const isQuiet = this.timeline.hasBeenLive && (!this.row || this.row.health === 'quiet');
    if (isQuiet) placed.unshift({from: last.x, x: Infinity, kind: 'gap', label: 'no ticks since'});
    return placed.filter(mark => mark.x >= from && (mark.from ?? mark.x) <= to);
  }

  draw() {
    if (!this.changed || this.pressed || document.hidden || this.row === undefined) return;
    this.changed = false;
    const {range, forecast, until} =
        this.frozen ?? {range: this.range(), forecast: this.forecast, until: Infinity};
    this.arrange(range);
    this.notice.hidden = this.charts.length > 0 || !this.row;
    if (!range) return;
    this.drawn = range;
    const frame = {
      range, forecast, marks: this.marks(range), newest: this.frozen ? NaN : this.timeline.last.x,
      points: key => this.timeline.points(key, ...range).filter(point => point.x <= until),
    };
    for (const chart of this.charts) chart.draw(frame);
  }

  async loadForecast() {
    if (!this.timeline.last || this.frozen || document.hidden) return;
    const step = FORECAST_SHARE * this.past() / 1000 / FORECAST_STEPS;
    const seconds = Array.from({length: FORECAST_STEPS + 1}, (_, i) => i * step);
    const forecast = !this.isOld &&
        await api('forecast', {stream: this.name, seconds}).catch(unlessRefused) || [];
    this.changed ||= !this.frozen && JSON.stringify(forecast) !== JSON.stringify(this.forecast);
    this.forecast = forecast;
  }

  // Why the daemon does not know the stream.
  absence() {
    const {modelName} = this;
    if (daemon.stats?.removed_models.some(model => model.name === modelName)) {
      return `Its model, ${modelName}, was removed`;
    }
    if (daemon.models?.every(model => model.name !== modelName || !model.hash)) {
      return `No model ${modelName} is served`;
    }
    return this.timeline.last ?
        'The daemon has forgotten this stream, in a restart or by its expiry' :
        'The daemon has had no tick of this stream';
  }

  showHealth(row) {
    const {tone, word, reason} = row ? judge(row) :
        {tone: 'bad', word: this.timeline.last ? 'gone' : 'unknown', reason: this.absence()};
    fill(this.state, ...row ? [healthBadge(row), ...alarmBadges(row)] : [badge(tone, word)]);
    this.alert.hidden = tone !== 'bad' && tone !== 'warn';
    this.alert.className = `notice ${tone} ${tone === 'bad' ? 'large' : ''}`;
    fill(this.alert, element('b', {}, word), ` ${reason}.`);
    this.panels.classList.toggle('old', tone === 'bad');
  }

  async loadFacts() {
    if (document.hidden || !daemon.models) return;
    const ask = query => api('charts', query).catch(unlessRefused);
    const served = daemon.models.find(model => model.hash && model.name === this.modelName);
    const charts = await ask({stream: this.name}) ?? (served && await ask({model: this.modelName}));
    const {stream: row = null, ...hints} = charts ?? {};
    const model = served && served.hash === hints.hash ? {...served, ...hints} : this.model;
    this.changed ||= model?.hash !== this.model?.hash || row?.health !== this.row?.health ||
        this.row === undefined;
    Object.assign(this, {row, model});
    this.showHealth(row);
    const {last} = this.timeline;
    const texts = [
      ...Number.isFinite(row?.rate) ? [format.rate(row.rate)] : [],
      ...row ? [`last tick ${format.age(row.age)} ago`] : [],
      ...last && (this.timeline.hasBeenLive || !this.frozen) ?
          [format.moment(last.x), `tick ${format.count(last.seq)}`] : [],
    ];
    fill(this.facts, ...texts.map(text => span('', text)), ...!row ? [] : [
      element('a', {href: '#/models', className: 'hash'}, element('code', {}, hints.hash)),
      ...row.flags.map(flag => badge('muted', flag))]);
  }

  close() {
    for (const chart of this.charts) chart.destroy();
  }
}

export function showStream(view, {name, options}, signal) {
  const page = new StreamView(name, options);
  view.replaceChildren(...page.nodes);
  signal.addEventListener('abort', () => page.close());
  addEventListener('themechange', () => page.changed = true, {signal});
  addEventListener('mouseup', () => page.pressed = false, {signal});
  watchDaemon(signal, () => {
    page.refusals.show(daemon.stats.recent_refusals.filter(row => row.name === name));
    page.loadFacts().catch(report);
  });
  repeat(signal, LIVE_MS, () => page.loadLive());
  repeat(signal, FRAME_MS, async () => page.draw());
  repeat(signal, FRAME_MS, () => page.loadStored());
  repeat(signal, FORECAST_MS, () => page.loadForecast());
}
