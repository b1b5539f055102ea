// The models in force, and those that failed to load.
import {badge, element, fill} from './dom.js';
import {count} from './format.js';
import {modelLink} from './route.js';
import {daemon, watchDaemon} from './status.js';

function condition({hash, error}) {
  if (!error && daemon.stats.models_failure) return badge('warn', 'serving from memory');
  if (!error) return badge('good', 'serving');
  return badge('bad', hash ? 'last good version serving' : 'not loaded');
}

function facts(model) {
  const names = list => list?.length ? [list.join(', ')] : [];
  const rows = {
    Hash: [element('code', {}, model.hash)],
    Engines: model.engines.map(engine => badge(engine, engine)),
    Streams: [element('a', {href: modelLink(model.name)}, count(model.streams))],
    Fields: names(model.fields),
    Channels: names(model.channels),
    State: names(model.state),
    Outputs: names(model.outputs),
    Alarms: names(model.alarms),
  };
  return element('dl', {}, ...Object.entries(rows).flatMap(([title, value]) =>
    value.length ? [element('dt', {}, title), element('dd', {}, ...value)] : []));
}

function card(model) {
  const note = (className, text) => text ? element('pre', {className}, text) : null;
  return element('section', {className: 'card model'},
      element('div', {className: 'row'},
          element('h2', {className: 'grow'}, model.name), condition(model)),
      note('bad', model.error), note('warn', model.warning), model.hash ? facts(model) : null);
}

// One notice for each model whose file has gone while it had streams.
export const removalNotices = () => daemon.stats.removed_models.map(({name, streams, alarms}) =>
  element('p', {className: 'notice warn'}, `Model ${name} was removed. Not served or listed until ` +
      `it is back: streams ${count(streams)}, alarms that were on ${count(alarms)}.`));

export function showModels(view, route, signal) {
  const cards = element('div', {className: 'models'});
  const empty = element('p', {className: 'card empty', hidden: true},
      'No models. Put a NAME.yaml into the model directory, and it loads by itself.');
  const notices = element('div', {className: 'notices'});
  view.replaceChildren(notices, cards, empty);
  watchDaemon(signal, () => {
    const brokenFirst = (a, b) => !a.error - !b.error || a.name.localeCompare(b.name);
    fill(cards, ...[...daemon.models].sort(brokenFirst).map(card));
    fill(notices, ...removalNotices());
    empty.hidden = daemon.models.length > 0;
  });
}
