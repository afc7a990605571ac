// Each check, here and in ./features, reads the record of a run and gives `{ figures, problems }`.
import { isShed } from './features/shedding.js';
import { isKilledDuring, largest, length, NEWS_DELAY_MS, number, overlap, seconds, sum } from './spans.js';

/** The `checkout` limit of apps/demo/src/limit.options.ts, which the bot floods. */
const [BURST, RATE_PER_MS] = [20, 5 / 1000];

const STORAGE_RECOVERY_MS = 5000;
export const CIRCUIT_RECOVERY_MS = 15_000;

const GROWTH = [
  { resource: 'heap', label: 'Heap in MB', allowed: 2 },
  { resource: 'timers', label: 'Timers', allowed: 10 },
  { resource: 'sockets', label: 'Sockets', allowed: 10 },
];

/**
 * The shop's routes have fallbacks, other streams name the errors that are their due, and what is shed has a check of
 * its own. Any other error is the library's.
 */
export function checkAnswers({ requests, faults }) {
  const isRefused = ({ stream, status }) => stream.isBot && status === 429;
  const isCutOff = (request) => request.error && isKilledDuring(faults, request.replica, request);
  const isDue = ({ stream, status }) => status < 300 || stream.mayGet?.includes(status);
  const wrong = requests.filter(
    (each) => !(isDue(each) || isRefused(each) || isShed(each) || isCutOff(each)),
  );
  // A refusal calls no partner, so none of its time is spent waiting for one.
  const times = requests
    .filter(isRefused)
    .map(length)
    .sort((a, b) => a - b);
  const percentiles = [0.5, 0.99, 1].map((share) =>
    Math.round(times[Math.floor((times.length - 1) * share)]),
  );

  return {
    figures: {
      Requests: number(requests.length),
      'Bot refused with 429': number(times.length),
      'Cut off by the killing of their replica': number(requests.filter(isCutOff).length),
      'Unanswered, or answered wrongly': number(wrong.length),
      'Time to refuse: median / p99 / longest': `${percentiles.map(number).join(' / ')} ms`,
    },
    problems: wrong.map(
      ({ from, stream, replica, error, status, body }) =>
        `${seconds(from)}: ${stream.route} on ${replica} got ${error ?? `${status} ${body}`}`,
    ),
  };
}

/**
 * Holds the bot's admissions against the bucket that each must have come from: its replica's own during an
 * outage, else the shared one, which may be full again after each fault. One that could be either's is left out.
 */
export function checkAdmissions({ requests, faults, outages, durationMs }) {
  const admitted = requests.filter(({ stream, status }) => stream.isBot && status < 300);
  const refills = faults
    .filter(({ target }) => target === 'storage')
    .map(({ mending, to }) => ({ from: mending, to }));
  const local = outages.map(({ replica, from, to }) =>
    admitted.filter((each) => each.replica === replica && each.from > from && each.to < to - NEWS_DELAY_MS),
  );
  const outsideOutages = admitted.filter(
    (each) =>
      !outages.some(
        ({ replica, from, to }) =>
          replica === each.replica && overlap({ from: from - NEWS_DELAY_MS, to }, each),
      ),
  );
  const shared = [{ to: 0 }, ...refills].map(({ to }, index) =>
    outsideOutages.filter((each) => each.from > to && each.to < (refills[index]?.from ?? Infinity)),
  );

  const figures = {};
  const problems = [];
  for (const [source, buckets] of Object.entries({ 'the storage': shared, 'a replica alone': local })) {
    const counts = buckets
      .filter((bucket) => bucket.length > 0)
      .map((bucket) => {
        const from = Math.min(...bucket.map((each) => each.from));
        const allowed = Math.floor(BURST + RATE_PER_MS * (largest(bucket.map(({ to }) => to)) - from));
        if (bucket.length > allowed)
          problems.push(`${seconds(from)}: ${source} admitted ${bucket.length} of ${allowed} allowed`);
        return { count: bucket.length, allowed };
      });
    const total = (field) => number(sum(counts.map((each) => each[field])));
    figures[`Bot admitted by ${source}`] = `${total('count')} of ${total('allowed')} allowed`;
  }
  figures['Bot admitted as a fault began or ended'] = number(
    admitted.length - [...shared, ...local].flat().length,
  );

  const due = Math.floor(RATE_PER_MS * durationMs);
  if (admitted.length < 0.9 * due)
    problems.push(`The bot was admitted only ${admitted.length} times of ${due} due`);
  return { figures, problems };
}

/** An outage excuses admissions, so it must not outlast its cause. */
export function checkOutages({ faults, outages }) {
  const stops = faults.filter(({ target, lastsMs }) => target === 'storage' && lastsMs > 0);
  const lags = outages.map((outage) => {
    const cause = stops.findLast((fault) => overlap(fault, outage));
    return { ...outage, cause, lagMs: outage.to - (cause?.to ?? outage.from) };
  });

  return {
    figures: {
      'Outages seen by replicas / with no fault behind them': `${outages.length} / ${lags.filter(({ cause }) => !cause).length}`,
      'Longest return to the storage': seconds(largest(lags.map(({ lagMs }) => lagMs))),
    },
    problems: lags
      .filter(({ lagMs }) => lagMs > STORAGE_RECOVERY_MS)
      .map(
        ({ from, replica, lagMs }) =>
          `${seconds(from)}: ${replica} stayed off a healthy storage for ${seconds(lagMs)}`,
      ),
  };
}

/** Each replica that lives through a partner's fault must open that circuit, and call the partner again after it. */
export function checkCircuits({ requests, faults, openings, replicas }) {
  const served = requests.filter(({ body }) => /"(paid|available|quoted)"/.test(body));
  const problems = [];
  const lags = [];
  for (const { name, partner, from, to } of faults.filter(({ target }) => target === 'partner')) {
    for (const replica of replicas) {
      if (isKilledDuring(faults, replica, { from, to: to + CIRCUIT_RECOVERY_MS })) continue;
      const report = (what) =>
        problems.push(`${seconds(from)}: with ${name}, the circuit on ${replica} ${what}`);
      const isOpening = (each) =>
        each.replica === replica && each.partner === partner && each.at > from && each.at < to;
      if (!openings.some(isOpening)) report('did not open');

      const first = served.find(
        (each) => each.replica === replica && each.stream.partner === partner && each.from > to,
      );
      if (first?.from - to <= CIRCUIT_RECOVERY_MS) lags.push(first.from - to);
      else report('did not close in time');
    }
  }
  return { figures: { 'Longest return to a recovered partner': seconds(largest(lags)) }, problems };
}

/** Compares the lowest samples of the second and last quarters: a leak raises the floor, a fault only the peaks. */
export function checkGrowth({ samples }) {
  if (samples.length < 8)
    return { figures: {}, problems: [`Only ${samples.length} samples of growth arrived`] };
  const quarter = Math.floor(samples.length / 4);
  const figures = {};
  const problems = [];
  for (const { resource, label, allowed } of GROWTH) {
    const values = samples.map((sample) => sample[resource]);
    const [early, late] = [values.slice(quarter, 2 * quarter), values.slice(-quarter)].map((part) =>
      Math.min(...part),
    );
    figures[`${label}: early / late / peak`] = [early, late, largest(values)].map(number).join(' / ');
    if (late > early + allowed) problems.push(`${label} grew from ${number(early)} to ${number(late)}`);
  }
  return { figures, problems };
}
