import { element } from './dom.js';
import { latency, number, perSecond, plural, timeSpan } from './format.js';
import { OpenKeys } from './keys.js';

/** Shown only where they have happened lately. */
const EXTRAS = Object.entries({
  retry: 'Retries',
  hedge: 'Hedges',
  fallback: 'Fallbacks',
  merged: 'Merged calls',
  stale: 'Stale answers',
});

const CAUSES = {
  'retry-after': 'The dependency asked for a pause.',
  'slow-call-rate': 'Opened for slow calls.',
  'failure-rate': 'Opened for failures.',
  'consecutive-failures': 'Opened for failures in a row.',
};

function forcedStatus({ force, window }, [succeeded, failed]) {
  const label = `Forced ${force.state}`;
  const note = `Held ${force.state} for another ${timeSpan(force.endsInMs)}, whatever the calls do.`;
  if (force.state === 'open') return { tone: 'bad', label, note, trouble: ['circuit', 'forced open'] };
  const share = succeeded + failed > 0 ? failed / (succeeded + failed) : window.failures / window.calls;
  if (!(share > 0)) return { tone: 'held', label, note, trouble: ['circuit', 'forced closed'] };
  const detail = `${number(100 * share)}% of calls fail`;
  const trouble = ['circuit', 'forced closed while calls fail'];
  return { tone: 'bad', label, note: `${detail}. ${note}`, trouble, detail };
}

function status(breaker, rates, replicas) {
  const { states, force, reason, probeInMs, keyed, window, settings } = breaker;
  const [, failed, refused] = rates;
  const where = (count) => (count < replicas ? ` on ${count} of ${replicas}` : '');
  if (force) return forcedStatus(breaker, rates);
  if (states.open > 0) {
    const next = probeInMs > 0 ? `Next probe in ${timeSpan(probeInMs)}.` : 'The next call is a probe.';
    const [label, matter] = reason === 'retry-after' ? ['Paused', 'paused'] : ['Open', 'open'];
    return {
      tone: 'bad',
      label: label + where(states.open),
      note: `${CAUSES[reason] ?? 'Calls are refused.'} ${next}`,
      trouble: ['circuit', matter],
    };
  }
  if (states['half-open'] > 0) {
    const note = `${CAUSES[reason] ?? ''} A probe decides whether it closes.`.trim();
    return {
      tone: 'bad',
      label: `Half-open${where(states['half-open'])}`,
      note,
      trouble: ['circuit', 'open'],
    };
  }
  const trouble = ['breaker', 'refusing some calls'];
  if (keyed.open > 0) return { tone: 'warn', label: `Open for ${plural(keyed.open, 'key')}`, trouble };
  if (refused > 0) return { tone: 'warn', label: 'Closed, refusing', trouble };
  // A circuit can stay closed through this: below `minimumCalls`, or on a minority of the replicas.
  if (failed >= 1 && (100 * window.failures) / window.calls >= parseFloat(settings.failureRate))
    return { tone: 'warn', label: 'Closed, failing', trouble: ['breaker', 'failing'] };
  return { tone: 'good', label: 'Closed', note: 'Calls go through.', isShaky: failed > 0 };
}

const resultOf = ({ hasPassed }) => (hasPassed ? 'succeeded' : 'failed');

/** A dot for each of the latest probes, oldest first, and the last one's result in words. */
function probeFigure(probes) {
  const dots = probes
    .map((probe) => element('i', { className: probe.hasPassed ? 'good' : 'bad' }))
    .toReversed();
  const ariaLabel = probes.map(resultOf).toReversed().join(', ');
  return [
    'Probes',
    element('span', { className: 'probes', role: 'img', ariaLabel }, ...dots),
    `${resultOf(probes[0])} ${timeSpan(probes[0].agoMs)} ago`,
  ];
}

/** The share of failures in the window, as a bar with a notch at the threshold. */
function failureRate({ window: { calls, failures }, settings }) {
  const percent = calls && (100 * failures) / calls;
  const threshold = parseFloat(settings.failureRate);
  const tone = percent >= threshold ? 'bad' : percent >= threshold / 2 ? 'warn' : 'good';
  const meter = element('span', { className: `meter ${tone}` });
  meter.style.setProperty('--value', `${percent}%`);
  meter.style.setProperty('--threshold', `${threshold}%`);
  const text = calls ? `${number(percent)}% of ${number(calls)}` : 'no calls';
  return [`Failures (opens at ${settings.failureRate})`, text, meter];
}

const slowRate = ({ window: { calls, slowCalls }, settings }) => [
  `Slower than ${settings.slowCall}`,
  calls ? `${number((100 * slowCalls) / calls)}%` : 'no calls',
];

/** How the page shows a breaker. */
export const breakers = {
  kind: 'breaker',
  noun: 'breaker',
  entries: (view) => view.breakers,
  series: [
    { label: 'Succeeded', tone: 'good', outcomes: ['success'] },
    { label: 'Failed', tone: 'bad', outcomes: ['failure', 'timeout'] },
    { label: 'Refused', tone: 'warn', outcomes: ['rejected'] },
    { label: 'Not counted', tone: 'quiet', outcomes: ['ignored'], isRare: true },
  ],
  Keys: OpenKeys,
  status,
  figures: (breaker, history) => [
    breaker.keyed.all > 0 && breaker.window.calls === 0
      ? [
          breaker.sharesKeys ? 'Keyed circuits, shared' : 'Keyed circuits',
          `${number(breaker.keyed.open)} of ${number(breaker.keyed.all)} open`,
        ]
      : failureRate(breaker),
    breaker.settings.slowCall !== 'false' && slowRate(breaker),
    ...Object.entries(breaker.latencyMs).map(([percentile, ms]) => [percentile, latency(ms)]),
    ['In flight', number(breaker.inFlight)],
    breaker.settings.maxQueued !== '0' && ['Queued', number(breaker.queued)],
    breaker.settings.maxConcurrent === 'auto' && [
      'Adaptive limit',
      breaker.adaptiveLimit === undefined ? 'none needed' : number(breaker.adaptiveLimit),
    ],
    ...EXTRAS.map(
      ([outcome, label]) => history.hasAny(outcome) && [label, perSecond(history.rateOf(outcome))],
    ),
    breaker.probes.length > 0 && probeFigure(breaker.probes),
  ],
  actions: () => ['force-open', 'force-closed', 'reset', 'override'],
};
