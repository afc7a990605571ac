import { number } from './format.js';

const SHORT_OF = {
  'event-loop': 'The event loop is short of time.',
  latency: "A dependency's latency has risen.",
};

function status({ settings, replicas, reason }, rates, fleetSize) {
  if (settings.enabled !== 'true')
    return { tone: 'held', label: 'Off', trouble: [undefined, 'load shedding is switched off'] };
  // The rates reach five seconds back, so a short spell is seen too.
  if (replicas > 0 || rates.some(Boolean)) {
    const where = replicas > 0 && replicas < fleetSize && `On ${replicas} of ${fleetSize} replicas.`;
    const note = [where, SHORT_OF[reason], 'Lower priorities are refused first.'].filter(Boolean).join(' ');
    return { tone: 'bad', label: 'Shedding', note, trouble: [undefined, 'shedding load'] };
  }
  return { tone: 'good', label: 'Standing by', note: 'No request is refused for overload.' };
}

const figures = ({ settings, queued, groups }) => [
  [
    'Queued',
    Object.entries(queued)
      .map(([priority, count]) => `${number(count)} ${priority}`)
      .join(', '),
  ],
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
  status,
  figures,
  actions: () => ['override'],
};
