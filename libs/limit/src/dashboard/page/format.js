const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const number = (value) => compact.format(value < 10 ? value.toFixed(1) : Math.round(value));
export const perSecond = (value) => `${number(value)}/s`;
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`;
export const words = (identifier) => identifier.replaceAll('-', ' ');
export const timeOfDay = (at) => new Date(at).toLocaleTimeString([], { hourCycle: 'h23' });

export const dateAndTime = (at) =>
  new Date(at).toLocaleString([], {
    year: 'numeric',
    month: 'short',
    day: 'numeric',
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
    timeZoneName: 'short',
  });
export const exact = (count) => count.toLocaleString('en', { maximumFractionDigits: 1 });
export const storageName = ({ kind }) => ({ redis: 'Redis', postgres: 'PostgreSQL' })[kind] ?? kind;

export function latency(ms) {
  if (ms === 0) return '–';
  return ms < 999.5 ? `${Number(ms.toPrecision(ms < 100 ? 2 : 3))} ms` : `${number(ms / 1000)} s`;
}

/** Rounded, to be read at a glance. */
export function timeSpan(ms) {
  const seconds = Math.max(0, Math.ceil(ms / 1000));
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export const fieldList = (fields) =>
  Object.entries(fields)
    .map(([field, value]) => `${field} ${value || 'default'}`)
    .join(', ');

/** An override, or a forced state. */
export const describeLiveChange = ({ fields, state, endsInMs }) =>
  fields
    ? `Overridden for another ${timeSpan(endsInMs)}: ${fieldList(fields)}.`
    : `Forced ${state} for another ${timeSpan(endsInMs)}.`;
