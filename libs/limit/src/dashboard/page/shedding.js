import { number } from './format.js';

const SHORT_OF = {
  'event-loop': 'The event loop is short of time.',
  latency: "A dependency's latency has risen.",
};

function status({ settings, replicas, reason }, rates, fleetSize) {
  // The rates reach five seconds back, so a short spell is seen too.
  if (replicas > 0 || rates.some(Boolean)) {
    const label =
      replicas > 0 && replicas < fleetSize ? `Shedding on ${replicas} of ${fleetSize}` : 'Shedding';
    const note = `${SHORT_OF[reason] ?? ''} Lower priorities are refused first.`.trim();
    return { tone: 'bad', label, note, trouble: [undefined, 'Shedding load'] };
  }
  if (settings.enabled === 'true') return { tone: 'good', label: 'Standing by' };
  return { tone: 'held', label: 'Off', trouble: [undefined, 'Load shedding is switched off'] };
}

const figures = ({ settings, queued, groups }) => [
  ...Object.entries(queued).map(([priority, count]) => [`Queued, ${priority}`, number(count)]),
  ['Longest wait', settings.maxWait],
  ...groups.map(({ name, inFlight, limit }) => [
    `Group ${name}`,
    `${number(inFlight)} running, ${limit === undefined ? 'no limit' : `limit ${number(limit)}`}`,
  ]),
];

/** How the page shows load shedding. */
export const shedding = {
  kind: 'shedding',
  entries: (view) => (view.shedding ? [{ ...view.shedding, name: 'Load shedding' }] : []),
  series: [
    { label: 'Refused, low', tone: 'quiet', outcomes: ['low'] },
    { label: 'normal', tone: 'warn', outcomes: ['normal'] },
    { label: 'critical', tone: 'bad', outcomes: ['critical'] },
  ],
  /** Its rates count only refusals, so none does not mean that the app is idle. */
  idleText: '',
  status,
  figures,
  actions: () => ['override'],
};
