import { words } from './format.js';

const LABELS = {
  rate: 'Rate',
  burst: 'Burst',
  maxWait: 'Longest wait',
  queue: 'Queue',
  warmUp: 'Warm-up',
  blockFor: 'Blocks for',
};

function status({ settings }, [, delayed, refused, wouldRefuse]) {
  if (refused > 0) return { tone: 'warn', label: 'Refusing', trouble: ['limit', 'refusing'] };
  if (settings?.dryRun === 'true') return { tone: 'held', label: 'Dry run', isShaky: wouldRefuse > 0 };
  return { tone: 'good', label: delayed > 0 ? 'Pacing' : 'Admitting' };
}

function figures({ algorithm, settings }) {
  if (!settings) return [['Settings', 'Chosen for each request']];
  const shown = Object.keys(LABELS).filter((field) => settings[field] && settings[field] !== 'false');
  return [['Algorithm', words(algorithm)], ...shown.map((field) => [LABELS[field], settings[field]])];
}

/** A window keeps its counts under its period, so they do not carry over to another. */
function caution(action, { algorithm, settings }) {
  if (!algorithm?.endsWith('window')) return;
  const loss = "starts every key's count afresh. Blocks stand, except on replicas of version 1.0.";
  if (action === 'override') return `A rate of another period than that of ${settings.rate} ${loss}`;
}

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
  status,
  figures,
  caution,
  actions: ({ settings }) => (settings ? ['override'] : []),
};
