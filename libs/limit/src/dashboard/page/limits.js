import { exact, number, timeSpan, words } from './format.js';
import { Clients } from './keys.js';

const LABELS = {
  rate: 'Rate',
  maxConcurrent: 'Slots for each key',
  burst: 'Burst',
  maxWait: 'Longest wait',
  queue: 'Queue',
  warmUp: 'Warm-up',
  blockFor: 'Blocks for',
  timeZone: 'Time zone',
  anchor: 'Anchor',
  localShare: 'Share in an outage',
};
/** A lookup that has failed is not tried again at once, so failures come in spells. */
const LOOKUP_FAILING_SECONDS = 30;

function status({ settings, algorithm }, [, delayed, refused, wouldRefuse], _replicas, history) {
  const note = history.hasAny('lookup_failed', LOOKUP_FAILING_SECONDS)
    ? `Lookups are failing. Those keys keep their last answer, or else get ${algorithm === 'calendar-window' ? 'a 503' : 'the settings below'}.`
    : undefined;
  if (refused > 0) return { tone: 'warn', label: 'Refusing', note, trouble: ['limit', 'refusing'] };
  if (note)
    return { tone: 'warn', label: 'Lookups failing', note, trouble: ['limit', 'with failing lookups'] };
  if (settings?.dryRun === 'true') return { tone: 'held', label: 'Dry run', isShaky: wouldRefuse > 0 };
  return { tone: 'good', label: delayed > 0 ? 'Pacing' : 'Admitting' };
}

function figures({ algorithm, settings, fixed, slotsInUse }) {
  if (!settings) return [['Settings', 'Chosen for each request']];
  const all = { ...settings, ...fixed };
  const shown = Object.keys(LABELS).filter((field) => all[field] && all[field] !== 'false');
  return [
    algorithm === 'slots' ? ['Slots in use', number(slotsInUse)] : ['Algorithm', words(algorithm)],
    ...shown.map((field) => [LABELS[field], all[field]]),
    fixed.lookup && ['Lookup', 'for each key'],
    fixed.always && ['Applies', 'always'],
  ];
}

/** A window keeps its counts under its period, so they do not carry over to another. */
function countsLost(action, { algorithm, settings, countsApart }) {
  const loss = "starts every key's count afresh. Blocks stand.";
  if (action === 'override' && algorithm.endsWith('window'))
    return `A rate of another period than that of ${settings.rate} ${loss}`;
  if (action === 'restore' && countsApart) return `Going back to the configured period ${loss}`;
}

/** What an action would make of the key as it stands. */
function keyCaution(action, { algorithm }, { used, blockedForMs, degraded }) {
  if (action === 'reset-key' && degraded)
    return 'This replica cannot see all that the key has used. It is forgotten for good once the storage is back.';
  if (action === 'unblock' && degraded) return 'This replica cannot see whether another has blocked the key.';
  if (action === 'reset-key' && used > 0)
    return `It has used ${exact(used)}. That is forgotten for good${algorithm === 'calendar-window' ? ', so bill it first' : ''}.`;
  if (action === 'block' && blockedForMs > 0)
    return `It is blocked for another ${timeSpan(blockedForMs)}. A shorter block leaves that as it is.`;
  if (action === 'unblock' && blockedForMs === 0) return 'It is not blocked.';
}

const caution = (action, limit, client) =>
  [
    client && keyCaution(action, limit, client),
    countsLost(action, limit),
    action === 'override' && limit.fixed.lookup && "What you fill in wins over every key's own settings.",
    action === 'block' &&
      limit.settings.dryRun === 'true' &&
      'This limit is a dry run, so it refuses nobody.',
  ]
    .filter(Boolean)
    .join('\n');

/** How the page shows a limit. */
export const limits = {
  kind: 'limit',
  noun: 'limit',
  entries: (view) => view.limits,
  series: [
    { label: 'Admitted', tone: 'good', outcomes: ['allowed'] },
    { label: 'After a wait', tone: 'held', outcomes: ['delayed'], isRare: true },
    { label: 'Refused', tone: 'warn', outcomes: ['refused'] },
    { label: 'Would be refused', tone: 'quiet', outcomes: ['dry_run_refused'], isRare: true },
  ],
  Keys: Clients,
  status,
  figures,
  caution,
  actions: ({ settings }) => (settings ? ['override'] : []),
};
