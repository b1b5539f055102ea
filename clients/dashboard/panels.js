// Which charts a model gets, and what each of them shows.
//
// A series has a label, a tone (its colour) and read(point), which gives [value, margin] or null.
// The margin, if any, is half of the 95% band. A point is an estimate or a forecast.

const Z95 = 1.959964;

const plain = value => Number.isFinite(value) ? [value] : null;

function law(label, tone, pick, i) {
  const read = point => {
    const found = pick(point);
    return Number.isFinite(found?.mean?.[i]) ? [found.mean[i], Z95 * (found.sd?.[i] ?? 0)] : null;
  };
  return {label, tone, read, band: true};
}

const estimated = (engine, i) => law(engine, engine, point => point[engine], i);
const forecast = (pick, i) => ({...law('forecast', 'forecast', pick, i), ahead: true});
// The flag is the whole tick's. The reading that the gate dropped is the one without an innovation.
const readings = j => ({
  label: 'reading', tone: 'reading', dots: true, read: point => plain(point.y[j]),
  isOutlier: ({flags, y, reference}) =>
    flags.includes('outlier') && (y.length === 1 || reference?.innovation?.[j] === null),
});
const denoised = j => law('variational', 'variational', point => point.variational?.denoised, j);

// The readings share a state's chart only where they measure that state as it is.
function statePanels(model, has) {
  if (!has('reference') && !has('filterformer')) return [];
  return model.state.map((name, i) => {
    const channels = model.channels.flatMap((_, j) => model.measures[j] === name ? [j] : []);
    const series = [
      ...channels.map(j => ({...readings(j), label: model.channels[j]})),
      ...has('variational') ? channels.slice(0, 1).map(denoised) : [],
      ...['filterformer', 'reference'].filter(has).map(engine => estimated(engine, i)),
      ...has('reference') ? [forecast(point => point.reference, i)] : [],
    ];
    return {title: name, note: 'state', major: true, measured: channels.length > 0, series};
  });
}

function channelPanels(model, has) {
  return model.channels.flatMap((name, j) => {
    if (model.measures[j]) return [];
    const series = [{...readings(j), dots: model.kind !== 'path'}];
    if (has('variational')) series.push(denoised(j));
    if (has('reference') || has('variational')) {
      series.push(forecast(point => (point.reference ?? point.variational)?.y, j));
    }
    return [{title: name, note: 'channel', major: true, measured: true, series}];
  });
}

function outputPanels(model) {
  return model.outputs.map(name => ({
    title: name, note: 'output',
    series: [{label: 'value', tone: 'reference', read: point => plain(point.out?.[name])}],
  }));
}

function qualityPanels(model, has) {
  const panels = [];
  const scored = ['reference', 'variational'].filter(has);
  if (scored.length) {
    panels.push({
      title: 'nis', note: `averages ${model.channels.length} when the model is right`,
      floor: 0, guide: model.channels.length,
      series: scored.map(engine => ({
        label: engine, tone: engine, dots: true, read: point => plain(point[engine]?.nis),
        isOutlier: point => point.flags.includes('outlier'),
      })),
    });
  }
  if (model.hasW2) {
    panels.push({
      title: 'W2', note: 'distance between the engines', floor: 0,
      series: [{label: 'filterformer', tone: 'filterformer', read: p => plain(p.filterformer?.w2)}],
    });
  }
  return panels;
}

// The variational engine learns its own coordinates, which match none of the model's states.
function latentPanels(count) {
  return Array.from({length: count}, (_, i) => ({
    title: `z${i + 1}`, note: 'learned state',
    series: [estimated('variational', i), forecast(point => point.variational, i)],
  }));
}

export function panelsOf(model, latentStates) {
  const has = engine => model.engines.includes(engine);
  const major = [...statePanels(model, has), ...channelPanels(model, has)];
  major.sort((a, b) => b.measured - a.measured);
  const outputs = outputPanels(model);
  // Where channels are formulas of the fields, it is an output that has the user's units.
  if (outputs.length && !model.fields.includes(model.channels[0])) {
    major.unshift({...outputs.shift(), major: true});
  }
  // Beside charts of readings, many hidden states go two to a row.
  if (major.length > 2) major.slice(1).forEach(panel => panel.major = false);
  const panels =
      [...major, ...outputs, ...qualityPanels(model, has), ...latentPanels(latentStates)];
  panels.at(-1).alone = panels.filter(panel => !panel.major).length % 2 === 1;
  return panels;
}
