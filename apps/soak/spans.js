// Requests, faults and outages are spans, `{ from, to }`, in milliseconds of the soak's own clock.

/** A replica's word of an outage takes a moment to arrive. */
export const NEWS_DELAY_MS = 100;

export const overlap = (a, b) => a.from <= b.to && b.from <= a.to;
export const length = ({ from, to }) => to - from;
export const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const number = (value) => value.toLocaleString('en', { maximumFractionDigits: 1 });
export const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;

export const isKilledDuring = (faults, replica, span) =>
  faults.some((fault) => fault.replica === replica && overlap(fault, span));

/** Whether the storage had no fault and no replica an outage, during a span and for `afterMs` before it. */
export function hasStorage({ faults, outages }, { from, to }, afterMs = 0) {
  const span = { from: from - afterMs, to: to + NEWS_DELAY_MS };
  return ![...faults.filter(({ target }) => target === 'storage'), ...outages].some((each) =>
    overlap(each, span),
  );
}

/** The items by what `keyOf` gives for them, as entries. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return [...groups];
}
