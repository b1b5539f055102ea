// Numbers and times for people.

const NONE = '–';
const UNITS = [['d', 86400], ['h', 3600], ['min', 60], ['s', 1]];
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

export const count = value => Number.isFinite(value) ? value.toLocaleString('en') : NONE;

export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return NONE;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e10)) return value.toExponential(digits - 1);
  return size >= 10 ** (digits - 1) ? value.toFixed(0) : value.toPrecision(digits);
}

// Shows as many digits as the margin makes meaningful.
export function measured(value, margin) {
  if (!Number.isFinite(value)) return NONE;
  if (!(margin > 0)) return `${Number(value.toPrecision(7))}`;
  const place = Math.floor(Math.log10(margin)) - 1; // of the margin's second digit
  const digits = Math.floor(Math.log10(Math.abs(value))) - place + 1;
  const text = digits < 1 ? '0' : number(value, Math.min(digits, 12));
  return `${text} ± ${number(margin, 2)}`;
}

export function rate(perSecond) {
  if (!Number.isFinite(perSecond)) return NONE;
  if (perSecond >= 0.5) return `${compact.format(perSecond)}/s`;
  if (perSecond * 60 >= 0.5) return `${number(perSecond * 60, 2)}/min`;
  return perSecond * 3600 >= 0.5 ? `${number(perSecond * 3600, 2)}/h` : '0/s';
}

export function age(seconds) {
  if (!Number.isFinite(seconds)) return NONE;
  for (const [unit, size] of UNITS) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return '<1 s';
}

// To two digits, as for a forecast's horizon.
export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ['ms', 1e-3];
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}

export const moment = ms => new Date(ms).toLocaleString(undefined, {
  year: 'numeric', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit',
  second: '2-digit', fractionalSecondDigits: 3, hourCycle: 'h23', timeZoneName: 'short',
});

export const clock = ms => new Date(ms).toLocaleTimeString('en-GB');

const zoned = new Intl.DateTimeFormat(undefined, {timeZoneName: 'short'});
export const zone = ms => zoned.formatToParts(ms).find(part => part.type === 'timeZoneName').value;
