// Customers hold concurrency slots, and end their requests in every way there is.
import { groupBy, hasStorage, largest, number, seconds } from '../spans.js';

export const [SLOTS, LEASE_MS, HOLD_MS] = [3, 3000, 400];

/** Together they ask for about twice the slots that there are. */
export const slotStreams = (customer) =>
  [
    { route: 'GET /soak/job' },
    { route: 'GET /soak/job', hangsUpMs: HOLD_MS / 4 },
    { route: 'GET /soak/failing-job', mayGet: [409, 429] },
    { route: 'GET /soak/stream' },
    { route: 'GET /soak/stream', hangsUpMs: HOLD_MS / 2 },
  ].map(({ route, ...stream }) => ({
    mayGet: [429],
    ...stream,
    route: `${route}?customer=${customer}`,
    feature: 'slots',
    perSecond: 3,
  }));

/** No more handlers run at once than there are slots, and a customer who has left holds none. */
export function checkSlots(record) {
  const { holds, audits } = record;
  const shared = holds.filter((hold) => !hold.degraded && hasStorage(record, hold));
  const peaks = groupBy(shared, ({ customer }) => customer).map(([customer, own]) => ({
    customer,
    from: own[0].from,
    peak: largest(own.map(({ from: at }) => own.filter(({ from, to }) => from <= at && at < to).length)),
  }));
  // What the storage ran late, after a freeze, is held by nobody and ends with its lease.
  const settled = audits.filter((audit) => !audit.degraded && hasStorage(record, audit, LEASE_MS + 500));
  const leaks = settled.filter(({ slotsHeld }) => slotsHeld > 0);
  const mostAtOnce = largest(peaks.map(({ peak }) => peak));

  return {
    figures: {
      'Slots held / most at once for a customer': `${number(holds.length)} / ${mostAtOnce} of ${SLOTS}`,
      'Customers checked for leaked slots / leaks': `${number(groupBy(settled, (each) => each.customer).length)} / ${leaks.length}`,
    },
    problems: [
      ...peaks
        .filter(({ peak }) => peak > SLOTS)
        .map(({ from, customer, peak }) => `${seconds(from)}: customer ${customer} held ${peak} slots`),
      ...leaks.map(
        ({ from, customer, slotsHeld }) =>
          `${seconds(from)}: customer ${customer} has left, and still holds ${slotsHeld} slots`,
      ),
      ...record.endStates
        .filter(({ slotsInUse }) => slotsInUse > 0)
        .map(({ replica, slotsInUse }) => `At the end ${replica} still counts ${slotsInUse} slots in use`),
      ...(mostAtOnce < SLOTS ? ['No customer ever held all of the slots'] : []),
      ...(settled.length === 0 ? ['No customer could be checked for leaked slots'] : []),
    ],
  };
}
