// The list of streams. The daemon searches, sorts and pages, so its length costs nothing here.
import {api, repeat, report} from './api.js';
import {button, element, fill, select, setChoices, span, streamName} from './dom.js';
import * as format from './format.js';
import {HEALTHS, alarmBadges, healthBadge, inWords, judge} from './health.js';
import {removalNotices} from './models.js';
import {RefusalTable} from './refusals.js';
import {setOptions, streamLink} from './route.js';
import {daemon, watchDaemon} from './status.js';

const PAGE_ROWS = 50;
const PERIOD_MS = 1000;
const CPU_SHARE = 0.001; // of the daemon's time that one open list may take, however many streams

const FILTERS = ['search', 'model', 'health', 'alarm'];

const nameCell = ({name}) =>
  [element('a', {href: streamLink(name), title: name}, ...streamName(name))];

function valueCell(stream) {
  const old = judge(stream).tone === 'bad';
  return [span('muted wide', `${stream.value_of} `), element(old ? 's' : 'span',
      {title: old ? 'Not current' : stream.value_of}, format.number(stream.value, 5))];
}

// `sort` is the order that a first click gives; a minus sign puts the largest first.
const COLUMNS = [
  {title: 'Stream', sort: 'name', cell: nameCell},
  {title: 'Value', sort: '-value', style: 'number', cell: valueCell},
  {title: 'Rate', sort: '-rate', style: 'number wide', cell: s => [format.rate(s.rate)]},
  {title: 'Age', sort: '-age', style: 'number wide', cell: s => [format.age(s.age)]},
  {title: 'Ticks', sort: '-seq', style: 'number wide', cell: s => [format.count(s.seq)]},
  {title: 'nis', sort: '-nis', style: 'number wide', cell: s => [format.number(s.nis)]},
  {title: 'W2', sort: '-w2', style: 'number wide', cell: s => [format.number(s.w2)]},
  {title: 'Health', sort: 'health', cell: s => [healthBadge(s)]},
  {title: 'Alarms', sort: '-alarms', cell: alarmBadges},
];
const DEFAULT_SORT = '-alarms';

const reverse = sort => sort.startsWith('-') ? sort.slice(1) : `-${sort}`;

function tiles({stats, rate}) {
  const tile = (label, value, tone = '') => element('div', {className: 'card tile'},
      span('muted', label), element('strong', {className: tone}, value));
  return [
    tile('Streams', format.count(stats.streams)),
    tile('Ticks', format.rate(rate)),
    tile('Refused ticks', format.count(stats.refused), stats.refused ? 'warn' : ''),
    tile('Active alarms', format.count(stats.alarms), stats.alarms ? 'bad' : ''),
  ];
}

class StreamList {
  constructor(options, signal) {
    this.signal = signal;
    for (const key of FILTERS) this[key] = options.get(key) ?? '';
    this.sort = options.get('sort') ?? DEFAULT_SORT;
    this.offset = Number(options.get('offset')) || 0;
    this.asked = 0;

    const search = element('input', {
      type: 'search', className: 'grow', placeholder: 'Search streams and alarms',
      ariaLabel: 'Search', value: this.search,
      oninput: () => this.change({search: search.value, offset: 0}),
    });
    const menu = (key, label) =>
      select(label, [], this[key], value => this.change({[key]: value, offset: 0}));
    this.menus = {
      model: menu('model', 'Model'), health: menu('health', 'Health'), alarm: menu('alarm', 'Alarm'),
    };
    this.position = span('muted position', '');
    this.back = button('Previous', () => this.change({offset: this.offset - PAGE_ROWS}));
    this.next = button('Next', () => this.change({offset: this.offset + PAGE_ROWS}));
    this.heads = COLUMNS.map(column => this.head(column));
    this.body = element('tbody');
    this.empty = element('p', {className: 'empty', hidden: true});
    const head = element('thead', {}, element('tr', {}, ...this.heads));
    this.nodes = [
      element('div', {className: 'row'}, search, ...Object.values(this.menus), this.position,
          this.back, this.next),
      element('div', {className: 'card list'}, element('table', {}, head, this.body), this.empty),
    ];
  }

  head({title, sort, style = ''}) {
    const choose = () => this.change({sort: this.sort === sort ? reverse(sort) : sort, offset: 0});
    return element('th', {className: style}, sort ? button(title, choose) : title);
  }

  offerFilters(models) {
    const plain = names => [...new Set(names)].sort().map(name => [name, name]);
    const choices = {
      model: [['All models', ''], ...plain(models.map(model => model.name))],
      health: [['Any health', ''], ['In trouble', 'trouble'],
               ...Object.keys(HEALTHS).map(health => [inWords(health), health])],
      alarm: [['Alarm or none', ''], ['Any alarm', '*'],
              ...plain(models.flatMap(model => model.alarms ?? []))],
    };
    for (const [key, menu] of Object.entries(this.menus)) setChoices(menu, choices[key], this[key]);
  }

  get filters() {
    return Object.fromEntries(FILTERS.map(key => [key, this[key]]));
  }

  change(settings) {
    const {filters, sort, offset} = Object.assign(this, settings);
    setOptions({...filters, sort: sort === DEFAULT_SORT ? '' : sort, offset});
    this.refresh().catch(report);
  }

  // Returns the milliseconds that should pass before the next refresh.
  async refresh() {
    const turn = ++this.asked;
    const {filters, sort} = this;
    const offset = this.offset = Math.max(this.offset, 0);
    const page = await api('overview', {...filters, sort, offset, limit: PAGE_ROWS});
    if (turn !== this.asked || this.signal.aborted) return 0; // overtaken by a later keystroke
    if (offset > 0 && offset >= page.matched) this.change({offset: 0});
    else this.show(page);
    return 1000 * page.cpu_seconds / CPU_SHARE;
  }

  show({total, matched, streams}) {
    while (this.body.rows.length > streams.length) this.body.deleteRow(-1);
    streams.forEach((stream, i) => {
      const row = this.body.rows[i] ?? this.body.appendChild(element('tr', {},
          ...COLUMNS.map(({style = ''}) => element('td', {className: style}))));
      COLUMNS.forEach((column, j) => fill(row.cells[j], ...column.cell(stream)));
    });
    COLUMNS.forEach(({sort}, j) => {
      const direction = this.sort.startsWith('-') ? 'descending' : 'ascending';
      this.heads[j].ariaSort = [this.sort, reverse(this.sort)].includes(sort) ? direction : null;
    });
    const end = this.offset + streams.length;
    fill(this.position, matched ? `${this.offset + 1}–${end} of ${format.count(matched)}` : '');
    this.back.hidden = this.next.hidden = matched <= PAGE_ROWS;
    this.back.disabled = this.offset === 0;
    this.next.disabled = end >= matched;
    this.empty.hidden = matched > 0;
    fill(this.empty, total ? 'No stream matches.' :
        'No streams yet. One appears with its first tick: try filterctl feed MODEL.KEY FILE.csv');
  }
}

export function showStreams(view, {options}, signal) {
  const summary = element('div', {className: 'tiles'});
  const list = new StreamList(options, signal);
  const notices = element('div', {className: 'notices'});
  const refusals = new RefusalTable();
  view.replaceChildren(notices, summary, refusals.node, ...list.nodes);
  watchDaemon(signal, () => {
    fill(notices, ...removalNotices());
    fill(summary, ...tiles(daemon));
    refusals.show(daemon.stats.recent_refusals);
    list.offerFilters(daemon.models);
  });
  repeat(signal, PERIOD_MS, () => list.refresh());
}
