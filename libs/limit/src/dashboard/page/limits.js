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
  actions: ({ settings }) => (settings ? ['override'] : []),
};
