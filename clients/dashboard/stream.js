// One stream, live.
import {Refusal, api, repeat, report} from './api.js';
import {Chart} from './chart.js';
import {badge, button, element, fill, select, span, streamName} from './dom.js';
import * as format from './format.js';
import {alarmBadges, healthBadge, judge} from './health.js';
import {History, slimLaws} from './history.js';
import {panelsOf} from './panels.js';
import {RefusalTable} from './refusals.js';
import {setOptions} from './route.js';
import {daemon, watchDaemon} from './status.js';
import {loadStored} from './stored.js';

const ESTIMATES_MS = 200; // the daemon keeps up to 500, so this follows some 2,000 a second
const SAMPLES_MS = 1000; // for a faster stream, where asking more often would only cost the daemon
const FRAME_MS = 100;
const FORECAST_MS = 500;
const FACTS_MS = 1000;
const HOLES_MS = 30000; // between two readings of the journal that nobody asked for
const AUTO_POINTS = 500; // in view when no span is chosen
const DRAWN_POINTS = 1500; // about one a pixel
const FORECAST_SHARE = 0.12; // of the span in view
const FORECAST_STEPS = 8;
const SPANS = {'Auto': '', '10 s': 10, '1 min': 60, '10 min': 600, '1 h': 3600, '1 d': 86400,
               '30 d': 2592000, 'All': 'all'};

const unlessRefused = error => {
  if (error instanceof Refusal && error.status !== 401) return null;
  throw error;
};

class StreamView {
  history = new History();
  charts = [];
  forecast = [];
  described = null; // what api/charts said
  layout = null;
  frozen = null; // while paused: {range, forecast}
  pressed = false; // a button is down on a chart, which holds still for a drag
  outrun = false; // ticks come faster than the page can fetch them
  fetched = null; // the newest estimate
  stored = null; // what loadStored gave, with `until`, the time from which the page's own take over
  asked = null; // the last call of loadStored: {view, until, at}
  changed = false;

  constructor(name, options) {
    this.name = name;
    this.span = options.get('span') ?? '';
    const range = [options.get('from'), options.get('to')].map(Date.parse);
    this.state = span('', '');
    this.alert = element('p', {className: 'notice large', role: 'alert', hidden: true});
    this.paused = element('p', {className: 'notice warn', hidden: true});
    this.storedNote = element('p', {className: 'notice muted', hidden: true});
    this.refusals = new RefusalTable();
    this.facts = element('div', {className: 'row facts'});
    this.panels = element('div', {className: 'panels'});
    this.notice = element('p', {className: 'card empty'}, 'No estimate to show until the next tick.');
    this.pause = button('Pause', () => this.zoom(this.frozen ? null : this.range()));
    const hint = 'Bands hold 95%. Red rings are outliers. Drag to zoom, double-click to go live.';
    this.nodes = [
      element('div', {className: 'row'}, element('h1', {title: name}, ...streamName(name)),
          this.state, span('grow', ''), this.spanMenu(), this.pause, this.shareButton()),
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
        this.frozen ?? {forecast: this.forecast, until: this.history.last?.x ?? Infinity};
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
    const {points, last} = this.history;
    if (Number(this.span) > 0) return 1000 * this.span;
    const first = this.span === 'all' ?
        this.stored?.points[0] ?? points[0] : points.at(-AUTO_POINTS) ?? points[0];
    return last.x - first.x || 1000;
  }

  range() {
    if (!this.history.last) return null;
    const now = this.history.last.x;
    const ahead = this.forecast.length ? FORECAST_SHARE : 0.01;
    return [now - this.past(), now + ahead * this.past()];
  }

  get model() {
    return daemon.models?.find(model => model.hash && model.name === this.name.split('.')[0]);
  }

  // Fetches the part of the view of which the page lacks ticks. That costs the daemon a reading of
  // its journal, so it is done once for a view, and again only for a new hole.
  async loadPast() {
    if (!this.history.last || !this.names || !this.model || document.hidden) return;
    const [from, to] =
        this.frozen?.range ?? (this.span === 'all' ? [-Infinity, Infinity] : this.range());
    const until = this.history.wholeSince;
    const view = `${this.frozen?.range ?? this.span} ${this.names}`;
    const {asked} = this;
    const mayFill = !this.frozen && !this.outrun && Date.now() - asked?.at >= HOLES_MS;
    if (view === asked?.view && (until === asked.until || !mayFill)) return;
    // The automatic span is that of the page's own points, so only a hole among them needs more.
    const needed = from < until && (this.frozen || this.span || this.history.points[0].x < until);
    this.asked = {view, until, at: needed ? Date.now() : 0};
    if (needed) this.showStoredNote('Reading the stored history…');
    const stored =
        needed ? await loadStored(this.name, this.model, from, Math.min(to, until)) : null;
    this.stored = stored?.points.length ? {...stored, until} : null;
    const empty = stored && !this.stored && to < until ? 'Nothing is stored of that time.' : '';
    this.showStoredNote(stored?.note || empty);
    this.changed = true;
  }

  showStoredNote(text) {
    this.storedNote.hidden = !text;
    fill(this.storedNote, text);
  }

  // The stored past, and then the page's own estimates.
  timeline(range) {
    const own = this.history.between(...range, DRAWN_POINTS);
    if (!this.stored) return {points: own, marks: this.history.marks};
    const {until} = this.stored;
    const points = own.filter(point => point.x >= until);
    const marks = this.history.marks.filter(mark => mark.x > until);
    const isOutage = this.stored.marks.some(mark => mark.kind === 'gap' && mark.x === until);
    if (points[0]?.x === until) points[0] = {...points[0], afterGap: isOutage};
    const past = this.stored.points.filter(({x}) => x < until && x >= range[0] && x <= range[1]);
    return {points: [...past, ...points], marks: [...this.stored.marks, ...marks]};
  }

  // Makes the charts again when a reload changes what there is to show.
  arrange() {
    const {model} = this;
    if (!model || model.hash !== this.described?.hash) return;
    const {measures, has_w2: hasW2} = this.described;
    const panels =
        panelsOf({...model, measures, hasW2}, this.history.last.variational?.mean?.length ?? 0);
    const layout = JSON.stringify(panels);
    if (layout === this.layout) return;
    const names = JSON.stringify([model.state, model.channels]);
    if (this.names && names !== this.names) {
      this.history.keepOnly(model.hash);
      this.stored = null;
    }
    Object.assign(this, {layout, names});
    this.close();
    this.charts = panels.map(panel =>
      new Chart(panel, {onZoom: range => this.zoom(range), onPress: () => this.pressed = true}));
    this.panels.classList.toggle('led', panels.length > 1 && panels[0].major);
    this.panels.replaceChildren(...this.charts.map(chart => chart.node));
  }

  draw() {
    if (!this.changed || this.pressed || document.hidden) return;
    this.changed = false;
    if (this.history.last) this.arrange();
    this.notice.hidden = Boolean(this.history.last) || !this.described;
    this.panels.hidden = !this.history.last;
    if (!this.history.last) return;
    const {range, forecast, until} =
        this.frozen ?? {range: this.range(), forecast: this.forecast, until: Infinity};
    const {points: all, marks} = this.timeline(range);
    const points = all.filter(point => point.x <= until);
    this.drawn = range;
    this.panels.hidden = !points.length;
    for (const chart of this.charts) chart.draw({points, forecast, range, marks});
  }

  async loadForecast() {
    if (!this.history.last || this.frozen || document.hidden) return;
    const step = FORECAST_SHARE * this.past() / 1000 / FORECAST_STEPS;
    const seconds = Array.from({length: FORECAST_STEPS + 1}, (_, i) => i * step);
    const laws = await api('forecast', {stream: this.name, seconds}).catch(unlessRefused);
    const forecast =
        (laws ?? []).map(law => ({...slimLaws(law), x: law.t / 1e6, isForecast: true}));
    this.changed ||= !this.frozen && JSON.stringify(forecast) !== JSON.stringify(this.forecast);
    this.forecast = forecast;
  }

  // Why the daemon does not know the stream.
  absence() {
    const modelName = this.name.split('.')[0];
    if (daemon.stats?.removed_models.some(model => model.name === modelName)) {
      return `Its model, ${modelName}, was removed`;
    }
    if (daemon.models?.every(model => model.name !== modelName || !model.hash)) {
      return `No model ${modelName} is served`;
    }
    return this.fetched ? 'The daemon has forgotten this stream, in a restart or by its expiry' :
        'The daemon has had no tick of this stream';
  }

  showHealth(row) {
    const {tone, word, reason} = row ? judge(row) :
        {tone: 'bad', word: this.fetched ? 'gone' : 'unknown', reason: this.absence()};
    fill(this.state, ...row ? [healthBadge(row), ...alarmBadges(row)] : [badge(tone, word)]);
    this.alert.hidden = tone !== 'bad' && tone !== 'warn';
    this.alert.className = `notice ${tone} ${tone === 'bad' ? 'large' : ''}`;
    fill(this.alert, element('b', {}, word), ` ${reason}.`);
    this.panels.classList.toggle('old', tone === 'bad');
  }

  async loadFacts() {
    if (document.hidden) return;
    const described = await api('charts', {stream: this.name}).catch(unlessRefused);
    this.changed ||= described?.hash !== this.described?.hash;
    this.described = described;
    const row = described?.stream;
    const last = this.history.last;
    this.showHealth(row);
    const texts = [
      ...row ? [format.rate(row.rate), `last tick ${format.age(row.age)} ago`] : [],
      ...last ? [format.moment(last.x), `tick ${format.count(last.seq)}`] : [],
    ];
    fill(this.facts, ...texts.map(text => span('', text)), ...!last ? [] : [
      element('a', {href: '#/models', className: 'hash'}, element('code', {}, last.model)),
      ...last.flags.map(flag => badge('muted', flag))]);
  }

  // It asks again for the newest estimate that it has. If neither that nor a later one comes, the
  // stream has begun again. Returns the milliseconds that should pass before the next call.
  async loadEstimates() {
    const ask = after => api('recent', {stream: this.name, after});
    const known = this.fetched;
    let estimates = await ask(known ? known.seq - 1 : 0).catch(unlessRefused);
    if (!estimates) return FACTS_MS;
    const [first] = estimates;
    const restarted =
        Boolean(known) && (!first || (first.seq === known.seq && first.t !== known.t));
    estimates = restarted ? await ask(0) : estimates.filter(({seq}) => seq !== known?.seq);
    if (!estimates.length) return 0;
    estimates.forEach((estimate, i) => this.history.add(estimate, restarted && i === 0));
    this.fetched = estimates.at(-1);
    this.changed ||= !this.frozen || !known;
    if (!known) await Promise.all([this.loadFacts(), this.loadForecast()]).catch(report);
    this.outrun = first?.seq > known?.seq &&
        this.described?.stream.rate * ESTIMATES_MS / 1000 > estimates.length;
    return this.outrun ? SAMPLES_MS : 0;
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
  addEventListener('mouseup', () => page.pressed = false, {signal});
  watchDaemon(signal, () => {
    page.refusals.show(daemon.stats.recent_refusals.filter(row => row.name === name));
    if (!page.frozen || !page.charts.length) redraw();
  });
  repeat(signal, ESTIMATES_MS, () => page.loadEstimates());
  repeat(signal, FRAME_MS, async () => page.draw());
  repeat(signal, FRAME_MS, () => page.loadPast());
  repeat(signal, FORECAST_MS, () => page.loadForecast());
  repeat(signal, FACTS_MS, () => page.loadFacts());
}
