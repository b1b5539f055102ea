// A stream's health, which the daemon judges, in words and colours.
import {badge} from './dom.js';
import {age, number} from './format.js';

const fit = ({nis}) => `Recent nis is ${number(nis)} a channel, where a right model gives 1`;

// Each has a tone, and its reason for a stream. The numbers of a `bad` stream are not current.
export const HEALTHS = {
  refused: ['bad', s => `Its ticks are being refused. The last was accepted ${age(s.age)} ago`],
  quiet: ['bad', s => `No tick for ${age(s.age)}`],
  no_readings: ['bad', () => 'Ticks arrive, but with no reading in them'],
  gated: ['warn', () => 'The gate drops a reading from over a quarter of the recent ticks'],
  waiting: ['warn', () => 'Some input or channel has had no value yet'],
  out_of_range: ['warn', () => 'The latest tick had a value outside its field’s range'],
  stale: ['warn', () => 'The weights were trained for another system'],
  unfamiliar: ['warn', () => 'The readings are unlike those that the weights were trained on'],
  past_horizon: ['warn', () => 'The stream has outlived the Filterformer’s horizon'],
  surprised: ['warn', fit],
  cautious: ['muted', fit],
  unscored: ['muted', () => 'Too few readings have been predicted since the start or the reload'],
  ok: ['good', fit],
};

export const inWords = code => code.replaceAll('_', ' ');

export function judge(stream) {
  const [tone, reason] = HEALTHS[stream.health];
  return {tone, word: inWords(stream.health), reason: reason(stream)};
}

export function healthBadge(stream) {
  const {tone, word, reason} = judge(stream);
  return Object.assign(badge(tone, word), {title: reason});
}

export const alarmBadges = stream => stream.alarms.map(name => badge('bad', name));
