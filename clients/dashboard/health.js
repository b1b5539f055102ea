// A stream's condition in a word.
import {badge} from './dom.js';
import {number} from './format.js';

// A right model's nis averages 1 a channel. Outside these, its bands are about twice too narrow
// or three times too wide, which chance does not explain.
const NIS_HIGH = 3;
const NIS_LOW = 0.1;

const TROUBLES = {
  waiting: 'Some input or channel has had no value yet',
  out_of_range: 'The latest tick had a value outside its field’s range',
  stale: 'The weights were trained for another system',
  unfamiliar: 'The readings are unlike those that the weights were trained on',
  past_horizon: 'The stream has outlived the Filterformer’s horizon',
};

function judge({flags, nis}) {
  const trouble = flags.find(flag => flag in TROUBLES);
  if (trouble) return ['warn', trouble.replaceAll('_', ' '), TROUBLES[trouble]];
  if (!Number.isFinite(nis)) return ['muted', 'unscored', 'No reading has been predicted'];
  const detail = `Recent nis is ${number(nis)} a channel, where a right model gives 1`;
  if (nis > NIS_HIGH) return ['warn', 'surprised', detail];
  return nis < NIS_LOW ? ['muted', 'cautious', detail] : ['good', 'ok', detail];
}

export function healthBadge(stream) {
  const [tone, word, title] = judge(stream);
  return Object.assign(badge(tone, word), {title});
}

export const alarmBadges = stream => stream.alarms.map(name => badge('bad', name));
