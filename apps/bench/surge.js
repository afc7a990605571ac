// Measures one row of the overload area: each contender at each load, in a fresh process.
import { spawn } from './measure.js';
import { surgeTraffic } from './surge-traffic.js';

const CALM_MS = 1500;
const SURGE_MS = 5000;
const MOST_CONNECTIONS = 4000;
/** Goodput leaves out the surge's beginning, when even an unprotected app answers in time. */
const ONSET_MS = 1000;

async function withServer(row, entrant, nodeFlags, use) {
  const worker = spawn(entrant, nodeFlags);
  try {
    const { port } = await worker.ask('start', row.file, entrant.name, entrant.load);
    const traffic = surgeTraffic(port, entrant.load);
    return await use(traffic).finally(() => traffic.close());
  } finally {
    // An unprotected server would first work off its backlog, so only one that has a profile to save is waited for.
    await (nodeFlags.length > 0 ? worker.stop() : worker.kill());
  }
}

/** The best of three, since a warm-up or a busy moment of the machine can only lower it. */
async function capacityOf(traffic) {
  const figures = [];
  while (figures.length < 3) figures.push(await traffic.capacity(1500));
  return Math.max(...figures);
}

const served = (requests) => requests.filter(({ outcome }) => outcome === 'served');
const shareServed = (requests) => (requests.length > 0 ? served(requests).length / requests.length : null);

async function surge(traffic, capacity, load) {
  await traffic.connect(Math.min(MOST_CONNECTIONS, (capacity * load * SURGE_MS) / 1000));
  await traffic.offer(capacity / 2, CALM_MS);
  const requests = await Promise.all(await traffic.offer(capacity * load, SURGE_MS));
  const work = served(requests).reduce((sum, request) => sum + (request.at < ONSET_MS ? 0 : request.work), 0);
  return {
    load,
    goodput: work / ((capacity * (SURGE_MS - ONSET_MS)) / 1000),
    critical: shareServed(requests.filter(({ priority }) => priority === 'critical')),
    others: shareServed(requests.filter((request) => request.work === 0)),
    refused: requests.filter(({ outcome }) => outcome === 'refused').length,
  };
}

/** Gives each entrant with `points`, one for each load. Capacity is that of the app with no protection. */
export async function rideSurges(row, { nodeFlags, onTurn }) {
  const unprotected = { ...row.entrants[0], name: 'no protection' };
  const capacity = await withServer(row, unprotected, [], capacityOf);
  const entrants = row.entrants.map((entrant) => ({ ...entrant, capacity, points: [] }));
  for (const load of row.loads) {
    for (const entrant of entrants) {
      const flags = nodeFlags(row, entrant);
      entrant.points.push(await withServer(row, entrant, flags, (traffic) => surge(traffic, capacity, load)));
      onTurn();
    }
  }
  return entrants;
}
