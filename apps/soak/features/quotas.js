// Customers call an API under a monthly quota that a lookup gives. Later their bills are read.
import { groupBy, hasStorage, isKilledDuring, number, seconds, sum } from '../spans.js';
import { isShed } from './shedding.js';

/** Each customer asks for about twenty. */
export const QUOTA = 15;
/** What was admitted during an outage has this long to reach the storage after it. */
const CATCH_UP_MS = 3000;

export const quotaStream = (customer) => ({
  route: `POST /soak/calls?customer=${customer}`,
  feature: 'quota',
  customer,
  perSecond: 10,
  mayGet: [429],
});

/** Holds each bill between the calls that the storage must know of and those that it can know of. */
export function checkQuotas(record) {
  const { requests, faults, audits } = record;
  const calls = new Map(
    groupBy(
      requests.filter(({ stream }) => stream.feature === 'quota').filter((each) => !isShed(each)),
      ({ stream }) => stream.customer,
    ),
  );
  const isAdmitted = ({ status }) => status < 300;
  const isLocal = ({ body }) => JSON.parse(body).degraded;
  const bills = audits
    .filter(({ degraded }) => !degraded)
    .map((audit) => {
      const own = calls.get(audit.customer) ?? [];
      const wipe = faults.findLast(({ wipes, from }) => wipes && from < audit.to);
      const admitted = own.filter(isAdmitted);
      const gone = admitted.filter((call) => call.to < wipe?.from && !isLocal(call));
      // Nobody heard what became of these: their replica was killed, or the storage fell silent with them on the way.
      const isInDoubt = (call) =>
        call.error || faults.some(({ target, from }) => target === 'storage' && isUnderWay(call, from));
      const doubtful = own.filter((call) => !isAdmitted(call) && isInDoubt(call));
      const kept = admitted.filter(
        (call) =>
          !(call.from < (wipe?.lastsMs ? wipe.from : wipe?.to)) &&
          !(isLocal(call) && isKilledDuring(faults, call.replica, { from: call.from, to: audit.to })),
      );
      return {
        ...audit,
        least: hasStorage(record, audit, CATCH_UP_MS) ? kept.length : 0,
        most: admitted.length - gone.length + doubtful.length,
        local: kept.filter(isLocal).length,
      };
    });
  const exact = bills.filter(({ least, most }) => least === most && most > 0);

  const problems = bills
    .filter(({ used, least, most }) => used < least || used > most)
    .map(
      ({ from, customer, used, least, most }) =>
        `${seconds(from)}: customer ${customer} was billed for ${used} calls, and not ${least} to ${most}`,
    );
  for (const [customer, own] of calls) {
    const admitted = own.filter(isAdmitted).length;
    const isCalm = hasStorage(record, { from: own[0].from, to: own.at(-1).to });
    const due = Math.min(QUOTA, own.length);
    if (isCalm && !own.some(({ error }) => error) && admitted !== due)
      problems.push(`${seconds(own[0].from)}: customer ${customer} got ${admitted} calls, and not ${due}`);
  }
  if (exact.length === 0) problems.push('No bill could be checked exactly');

  return {
    figures: {
      'Bills read / known to the call': `${number(bills.length)} / ${number(exact.length)}`,
      'Calls on those that were admitted in an outage': number(sum(exact.map(({ local }) => local))),
    },
    problems,
  };
}

/** The fault's signal and the request's command need a moment to arrive. */
const isUnderWay = ({ from, to }, at) => from < at + 400 && to > at;
