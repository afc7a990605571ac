// Webhooks go to many healthy hosts, and to one new host after another that is dead at first.
import { groupBy, hasStorage, largest, number, overlap, seconds } from '../spans.js';

export const [MINIMUM_CALLS, OPEN_FOR_MS] = [5, 2000];
export const [DEAD_MS, RECOVERED_MS] = [6000, 8000];
/** What one circuit lets through to a dead host: the calls that open it, and its probes. */
const CALLS_PER_CIRCUIT = MINIMUM_CALLS + DEAD_MS / OPEN_FOR_MS;
/** A shared circuit's news may be late for so many more. */
const LATE_CALLS = 4;

export const webhookStream = (host, health) => ({
  route: `POST /soak/webhooks?host=${host}&health=${health}`,
  feature: 'webhooks',
  host,
  health,
  perSecond: 6,
});

/** Each circuit finds a dead host once, cuts off no other, and calls it again when it is back. */
export function checkSharedKeys(record) {
  const { requests, faults, replicas, sharesCircuits } = record;
  const mostCalls = sharesCircuits ? CALLS_PER_CIRCUIT + LATE_CALLS : CALLS_PER_CIRCUIT * replicas.length;
  const webhooks = requests.filter(({ stream, status }) => stream.feature === 'webhooks' && status < 300);
  const isSent = ({ body }) => JSON.parse(body).sent;
  const withHealth = (health) =>
    groupBy(
      webhooks.filter(({ stream }) => stream.health === health),
      ({ stream }) => stream.host,
    ).map(([host, own]) => ({ host, own, from: own[0].from, to: own.at(-1).to }));
  const problems = [];
  const report = ({ from, host }, what) => problems.push(`${seconds(from)}: host ${host} ${what}`);

  for (const host of withHealth('healthy'))
    if (!host.own.every(isSent)) report(host, 'was cut off, though it never failed');

  const isCalm = (span) =>
    hasStorage(record, span, 1000) && !faults.some((fault) => fault.replica && overlap(fault, span));
  const dead = withHealth('dead');
  const costs = dead.filter(isCalm).map((host) => ({ ...host, calls: host.own.filter(isSent).length }));
  for (const host of costs)
    if (host.calls > mostCalls) report(host, `was called ${host.calls} times while dead`);

  // Each replica may have to probe for itself, and may first wait out the lease of one that was killed.
  for (const host of withHealth('recovered')) {
    const last = host.own.filter(({ from }) => from > host.from + RECOVERED_MS - 1000);
    if (!last.every(isSent)) report(host, 'was still cut off long after it had recovered');
  }
  for (const { replica, openKeys } of record.endStates)
    if (openKeys.length > 0)
      problems.push(`At the end ${replica} still has open keys: ${openKeys.join(', ')}`);

  return {
    figures: {
      'Dead hosts / with no other fault meanwhile': `${number(dead.length)} / ${number(costs.length)}`,
      'Most calls to one of those': `${largest(costs.map(({ calls }) => calls))} of ${mostCalls} allowed`,
    },
    problems,
  };
}
