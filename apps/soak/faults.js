import { setTimeout as sleep } from 'node:timers/promises';
import { CIRCUIT_RECOVERY_MS } from './checks.js';

/**
 * The faults of a soak, in tracks that run side by side, so that faults of different tracks overlap.
 * `calmMs` and `lastsMs` are ranges.
 */
export function tracksOf({ replicas, setPartner }, storageFaults, workload) {
  let endSurge;
  const partnerFault = (partner, mode) => ({
    name: `${partner} ${mode}`,
    partner,
    begin: () => setPartner(partner, mode),
    end: () => setPartner(partner, 'healthy'),
  });

  return [
    {
      target: 'storage',
      calmMs: [5000, 20_000],
      lastsMs: [1000, 10_000],
      kinds: storageFaults,
    },
    {
      target: 'replica',
      calmMs: [10_000, 40_000],
      lastsMs: [1000, 5000],
      // The first replica is spared, so that a leak has the whole run to show in it.
      kinds: replicas.slice(1).map(({ name, kill, start }) => ({
        name: `${name} killed`,
        replica: name,
        begin: kill,
        end: start,
      })),
    },
    {
      target: 'partner',
      calmMs: [CIRCUIT_RECOVERY_MS, CIRCUIT_RECOVERY_MS + 5000],
      // Long enough to outweigh the successes in a circuit's window.
      lastsMs: [12_000, 20_000],
      kinds: [
        partnerFault('payments', 'down'),
        partnerFault('payments', 'slow'),
        partnerFault('inventory', 'down'),
        partnerFault('carrier', 'slow'),
      ],
    },
    {
      target: 'load',
      calmMs: [10_000, 25_000],
      lastsMs: [8000, 14_000],
      kinds: [
        {
          name: 'a surge of reports',
          begin: () => void (endSurge = workload.surge()),
          end: () => endSurge(),
        },
      ],
    },
  ];
}

/** As many faults as fit with a calm after the last, each kind once in every shuffled round. */
export function plan({ target, kinds, calmMs, lastsMs }, random, durationMs) {
  const draw = ([least, most]) => least + random() * (most - least);
  const faults = [];
  for (let time = 0, round = []; ;) {
    if (round.length === 0) round = [...kinds];
    const [kind] = round.splice(Math.floor(draw([0, round.length])), 1);
    const startsMs = time + draw(calmMs);
    const fault = { ...kind, target, startsMs, lastsMs: kind.begin ? draw(lastsMs) : 0 };
    time = startsMs + fault.lastsMs;
    if (time + calmMs[0] > durationMs) return faults;
    faults.push(fault);
  }
}

/** Gives each fault with when it began (`from`), when its repair began (`mending`), and when that was done (`to`). */
export async function inflict(faults, onBegin) {
  const start = performance.now();
  const done = [];
  for (const fault of faults) {
    await sleep(Math.max(0, start + fault.startsMs - performance.now()));
    const from = performance.now();
    onBegin(fault, from);
    await fault.begin?.();
    await sleep(fault.lastsMs);
    const mending = performance.now();
    await fault.end();
    done.push({ ...fault, from, mending, to: performance.now() });
  }
  return done;
}
