// Reports wait for a small pool in each replica. Now and then three times as many are asked for as the pools can give.
import { isKilledDuring, largest, length, number, overlap, seconds, sum } from '../spans.js';

export const [POOL_SIZE, QUERY_MS] = [2, 100];
const CAPACITY_PER_SECOND = (POOL_SIZE * 1000) / QUERY_MS;
/** A later answer counts as no useful work. */
const IN_TIME_MS = 1000;
/** A limit is found about a second into a surge, which passes for a burst until a request has been held for 4 s. */
const ADAPTING_MS = 6000;
const RECOVERING_MS = 2000;
/** A replica's first requests run code that is not compiled yet, and can leave it short of CPU. */
const COLD_MS = 2000;

export const isShed = ({ status, body }) => status === 503 && body.includes('OVERLOADED');

export const reportStream = (priority, perSecond) => ({
  route: `GET /soak/report?priority=${priority}`,
  feature: 'reports',
  priority,
  perSecond,
});

/** Several streams, as one cannot keep so fast a pace. */
export const surgeStreams = () =>
  Array.from({ length: 9 }, () => reportStream('normal', CAPACITY_PER_SECOND));

/** Only a surge is shed, critical requests are served through it, and the pools stay usefully busy. */
export function checkShedding({ requests, faults, replicas, startedAt, endStates }) {
  const reports = requests.filter(({ stream, error }) => stream.feature === 'reports' && !error);
  const surges = faults.filter(({ target }) => target === 'load');
  const isInSurge = (each) => surges.some(({ from, to }) => overlap({ from, to: to + RECOVERING_MS }, each));
  const shed = requests.filter(isShed);
  const isCold = ({ replica, from }) =>
    from < startedAt + COLD_MS || isKilledDuring(faults, replica, { from: from - COLD_MS, to: from });
  const others = shed.filter((each) => !(each.stream.feature === 'reports' && isInSurge(each)));
  const needless = others.filter((each) => !isCold(each));
  const critical = reports.filter(({ stream }) => stream.priority === 'critical');
  const criticalShare = 1 - critical.filter(isShed).length / critical.length;

  const shares = surges.flatMap((surge) =>
    replicas
      // One that has just started knows no baseline.
      .filter((replica) => !isKilledDuring(faults, replica, { ...surge, from: surge.from - 5000 }))
      .map((replica) => {
        const [from, to] = [surge.from + ADAPTING_MS, surge.mending];
        const isUseful = (each) => each.status < 300 && length(each) < IN_TIME_MS;
        const served = reports.filter((each) => each.replica === replica && each.to > from && each.to < to);
        return {
          useful: served.filter(isUseful).length,
          capacity: (CAPACITY_PER_SECOND * (to - from)) / 1000,
        };
      }),
  );
  const goodput = sum(shares.map(({ useful }) => useful)) / sum(shares.map(({ capacity }) => capacity));
  const percent = (share) => `${number(100 * share)}%`;

  const problems = needless.map(
    ({ from, stream, replica }) => `${seconds(from)}: ${replica} shed ${stream.route}, which was in no surge`,
  );
  if (!(criticalShare >= 0.99))
    problems.push(`Only ${percent(criticalShare)} of critical requests were served`);
  if (!(goodput >= 0.8)) problems.push(`Surges were served in time at only ${percent(goodput)} of capacity`);
  for (const { replica, shedding } of endStates) {
    if (shedding.shedding || sum(Object.values(shedding.queued)) > 0)
      problems.push(`At the end ${replica} still sheds or holds requests`);
  }

  return {
    figures: {
      'Requests shed / by a cold replica / with no cause': `${number(shed.length)} / ${others.length - needless.length} / ${needless.length}`,
      'Longest wait for a report': seconds(largest(reports.map(length))),
      'Critical requests served': percent(criticalShare),
      'Served in time during surges, of capacity': percent(goodput),
    },
    problems,
  };
}
