import { startLimiter } from '../library.js';
import { OURS } from '../rows/kinds.js';
import { contend } from './limiter.js';

const DAY = 86_400_000;

// Each customer is billed from one of 28 days. No period turns within a run.
const anchorOf = (key) =>
  new Date(Date.now() - (Date.now() % DAY) - (1 + (key.split('.').at(-1) % 28)) * DAY);

export async function start(name, load) {
  const rate = `${load.limit}/year`;
  const limiter = await startLimiter(
    name === OURS
      ? { rate: '1/year', lookupTtl: '1h', lookup: async (key) => ({ rate, anchor: anchorOf(key) }) }
      : { rate: `${load.limit}/3650d`, algorithm: 'fixed-window' },
  );
  const call = (key) => limiter.take(key);
  return contend({ call, passed: ({ allowed }) => allowed, remaining: ({ remaining }) => remaining }, load);
}
