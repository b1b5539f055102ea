// Which charts a stream's series get, and what each of them shows.
//
// A line has a label and a tone, which is its colour. It has the `key` of a series, or for a
// forecast `pick`, which finds the law in it, and the `index` in that law.
import {keyOf} from './trace.js';

const ENGINES = ['variational', 'filterformer', 'reference']; // the last is drawn in front

function line(series, label = series.engine) {
  const dots = ['reading', 'nis'].includes(series.kind);
  const tone = series.kind === 'reading' ? 'reading' : series.engine ?? 'reference';
  return {label, tone, key: keyOf(series), dots, band: !dots};
}

const forecast = (pick, index) =>
  index < 0 ? [] : [{label: 'forecast', tone: 'forecast', band: true, pick, index}];

// `model` is as api/models and api/charts describe it, and may lack anything if it is gone.
class Layout {
  constructor(series, model) {
    this.series = series;
    this.model = {state: [], channels: [], outputs: [], measures: [], adapted: [], periods: {},
                  ...model};
  }

  find(kind, name) {
    return this.series.filter(series => series.kind === kind && series.name === name)
        .sort((a, b) => ENGINES.indexOf(a.engine) - ENGINES.indexOf(b.engine));
  }

  // In the model's order. Names that it no longer has come last.
  names(kind, current, test = () => true) {
    const found = new Set(this.series.filter(s => s.kind === kind && test(s)).map(s => s.name));
    return [...new Set([...current.filter(name => found.has(name)), ...found])];
  }

  note(word, current, name) {
    return this.model.hash && !current.includes(name) ? `${word} of an earlier model` : word;
  }

  measured(channel) {
    const state = this.model.measures[this.model.channels.indexOf(channel)];
    return this.find('state', state).length ? state : null;
  }

  // The readings share a state's chart only where they measure that state as it is.
  states() {
    const {state, channels} = this.model;
    return this.names('state', state, s => s.engine !== 'variational').map(name => {
      const own = channels.filter(channel => this.measured(channel) === name);
      const estimates = this.find('state', name).filter(s => s.engine !== 'variational');
      const lines = [
        ...own.flatMap(channel => this.find('reading', channel)).map(s => line(s, s.name)),
        ...this.find('denoised', own[0]).map(s => line(s)),
        ...estimates.map(s => line(s)),
        ...forecast(laws => laws.reference, state.indexOf(name)),
      ];
      return {title: name, note: this.note('state', state, name), measured: own.length > 0, lines,
              period: this.model.periods.state?.[state.indexOf(name)]};
    });
  }

  channels() {
    const {channels, kind} = this.model;
    return this.names('reading', channels).filter(name => !this.measured(name)).map(name => ({
      title: name, note: this.note('channel', channels, name), measured: true,
      period: this.model.periods.channels?.[channels.indexOf(name)],
      lines: [
        ...this.find('reading', name).map(s => ({...line(s, 'reading'), dots: kind !== 'path'})),
        ...this.find('denoised', name).map(s => line(s)),
        ...forecast(laws => (laws.reference ?? laws.variational)?.y, channels.indexOf(name)),
      ],
    }));
  }

  // Each adapted parameter is an output too.
  outputs(areAdapted) {
    const {outputs, adapted} = this.model;
    const names = this.names('output', outputs, s => adapted.includes(s.name) === areAdapted);
    return names.map(name => ({
      title: name, note: areAdapted ? 'adapted parameter' : this.note('output', outputs, name),
      lines: this.find('output', name).map(s => line(s, 'value')), digits: areAdapted && 3,
    }));
  }

  scores() {
    const guide = this.model.channels.length || this.names('reading', []).length;
    return [
      {title: 'nis', note: `averages ${guide} when the model is right`, floor: 0, digits: 3, guide,
       lines: this.find('nis', '').map(s => line(s))},
      {title: 'W2', note: 'distance between the engines', floor: 0, digits: 3,
       lines: this.find('w2', '').map(s => line(s))},
    ].filter(panel => panel.lines.length);
  }

  // The variational engine learns its own coordinates, which match none of the model's states.
  latents() {
    const learned = this.series.filter(s => s.kind === 'state' && s.engine === 'variational');
    return learned.map((s, i) => ({
      title: s.name, note: 'learned state',
      lines: [line(s), ...forecast(laws => laws.variational, i)],
    }));
  }
}

function isCurrent({kind, engine, name}, model) {
  const names = {reading: model.channels, denoised: model.channels, output: model.outputs,
                 state: engine === 'variational' ? null : model.state}[kind];
  return (!names || names.includes(name)) && (!engine || model.engines.includes(engine));
}

// What the model no longer has is left out, unless it has points from the time `since` on.
export function panelsOf(series, model, since) {
  const layout = new Layout(
      series.filter(s => !model?.hash || isCurrent(s, model) || s.until >= since), model);
  const signals = [...layout.states(), ...layout.channels()];
  signals.sort((a, b) => b.measured - a.measured);
  const outputs = layout.outputs(false);
  const lead = model?.outputs_lead;
  const panels = [...lead ? [...outputs, ...signals] : [...signals, ...outputs],
                  ...layout.outputs(true), ...layout.scores(), ...layout.latents()];
  // Many charts go two to a row.
  for (const panel of panels.slice(0, !lead && signals.length === 2 ? 2 : 1)) panel.major = true;
  if (panels.length) panels.at(-1).alone = panels.filter(panel => !panel.major).length % 2 === 1;
  return panels;
}
