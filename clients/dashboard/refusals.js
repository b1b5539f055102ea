// The table of ticks that were refused lately.
import {element, fill, streamName} from './dom.js';
import * as format from './format.js';
import {inWords} from './health.js';

const FRESH_S = 60;

function row({name, code, count, t, age, example}) {
  const cell = (properties, ...children) => element('td', properties, ...children);
  return element('tr', {},
      cell({}, ...name ? streamName(name) : ['–']),
      cell({className: age < FRESH_S ? 'bad' : ''}, inWords(code)),
      cell({className: 'number'}, format.count(count)),
      cell({className: 'number', title: format.moment(t / 1e6)}, `${format.age(age)} ago`),
      cell({className: 'example'}, example));
}

export class RefusalTable {
  #summary = element('summary');
  #body = element('tbody');

  constructor() {
    const heads = [['Stream or measurement', ''], ['Cause', ''], ['Ticks', 'number'],
                   ['Last', 'number'], ['Example', 'wide']];
    this.node = element('details', {className: 'card refusals', hidden: true}, this.#summary,
        element('table', {}, element('thead', {}, element('tr', {},
            ...heads.map(([title, className]) => element('th', {className}, title)))), this.#body));
  }

  // The latest comes first.
  show(refusals) {
    this.node.hidden = !refusals.length;
    if (!refusals.length) return;
    const [{name, code, age}] = refusals;
    this.#summary.className = age < FRESH_S ? 'bad' : 'muted';
    fill(this.#summary, `Last refused ${format.age(age)} ago: ${inWords(code)}`,
        ...name ? [', ', ...streamName(name)] : []);
    fill(this.#body, ...refusals.map(row));
  }
}
