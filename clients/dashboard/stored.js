// The stored past of one stream, from api/history, in the shape of the estimates that a page has.
import {Refusal, api} from './api.js';
import {age} from './format.js';
import {alarmMark} from './history.js';

const POINTS = 1500;
const TIMEOUT_MS = 120000; // the daemon reads its journal
const NO_DATA = 'Only the latest estimates are here, because the daemon stores no history. ' +
    'Start it with --data to keep one.';

const nanoseconds = ms => BigInt(ms) * 1000000n;

// Returns how to put a value of the series into a point, or null if the model has no such name now.
function setter({kind, name, engine}, model) {
  const i = (kind === 'state' ? model.state : model.channels).indexOf(name);
  const setLaw = (law, value, sd) => {
    (law.mean ??= [])[i] = value;
    (law.sd ??= [])[i] = sd;
  };
  if (kind === 'output') return (point, value) => point.out[name] = value;
  if (kind === 'nis') return (point, value) => (point[engine] ??= {}).nis = value;
  if (i < 0) return null;
  if (kind === 'reading') return (point, value) => point.y[i] = value;
  if (kind === 'state') return (point, ...law) => setLaw(point[engine] ??= {}, ...law);
  return (point, ...law) => setLaw((point[engine] ??= {}).denoised ??= {}, ...law);
}

// Each series was thinned by itself, so a point holds only some of a tick's numbers.
function pointsOf(allSeries, model) {
  const points = new Map();
  for (const series of allSeries) {
    const set = setter(series, model);
    let repeat = 0;
    if (!set) continue;
    series.t.forEach((t, k) => {
      repeat = t === series.t[k - 1] ? repeat + 1 : 0;
      const key = `${t} ${repeat}`;
      if (!points.has(key)) {
        points.set(key, {x: t / 1e6, y: [], out: {}, flags: [], isStored: true});
      }
      set(points.get(key), series.value[k], series.sd?.[k]);
    });
  }
  return [...points.values()].sort((a, b) => a.x - b.x);
}

function markOf({event, t, until, alarm, on}) {
  const x = t / 1e6;
  if (event === 'outage') {
    return {from: x, x: until / 1e6, kind: 'gap', label: `no ticks for ${age((until - t) / 1e9)}`};
  }
  return event === 'alarm' ? alarmMark(x, alarm, on) : {x, kind: event, label: event};
}

// Gives {points, marks, note} for the milliseconds from `from`, which may be -Infinity, to `to`.
export async function loadStored(stream, model, from, to) {
  const query = {stream, points: POINTS, to: nanoseconds(Math.max(Math.ceil(to), 0))};
  if (from > 0) query.from = nanoseconds(Math.floor(from));
  try {
    const {series, events, alarms, events_omitted: omitted} =
        await api('history', query, TIMEOUT_MS);
    const points = pointsOf(series, model);
    const marks = events.map(markOf);
    for (const gap of marks.filter(mark => mark.kind === 'gap')) {
      const next = points.find(point => point.x >= gap.x);
      if (next) next.afterGap = true;
    }
    const note = [
      ...alarms.length ? [`On as this span begins: ${alarms.join(', ')}.`] : [],
      ...omitted ? [`${omitted} events are not drawn; zoom in for them.`] : [],
    ].join(' ');
    return {points, marks, note};
  } catch (error) {
    const note = error instanceof Refusal && error.code === 'unsupported' ?
        NO_DATA : `The stored history did not load: ${error.message}`;
    return {points: [], marks: [], note};
  }
}
