// Measures one row of the overload area: each contender at each load, in a fresh process.
import { spawn } from './measure.js';
import { pathOf, surgeTraffic } from './surge-traffic.js';

const CALM_MS = 2000;
const SURGE_MS = 5000;
const MOST_CONNECTIONS = 4000;
/** Goodput leaves out the surge's beginning, when even an unprotected app answers in time. */
const ONSET_MS = 1000;

/** Starts each entrant's app, and gives `use` the clients of each. */
async function withServers(row, entrants, nodeFlags, use) {
  const [stops, traffics] = [[], []];
  async function start(entrant, load) {
    const flags = nodeFlags(row, entrant);
    const worker = spawn(entrant, flags);
    // An unprotected server would first work off its backlog, so only one that has a profile to save is waited for.
    stops.push(() => (flags.length > 0 ? worker.stop() : worker.kill()));
    return (await worker.ask('start', row.file, entrant.name, load)).port;
  }
  try {
    for (const entrant of entrants) {
      const { load } = entrant;
      const inner = load.isChain && (await start(entrant, { ...load, mix: [{ route: 'query' }] }));
      const innerUrl = inner && `http://127.0.0.1:${inner}/${pathOf('query', 0)}`;
      traffics.push(surgeTraffic(await start(entrant, { ...load, innerUrl }), load));
    }
    return await use(traffics);
  } finally {
    for (const traffic of traffics) traffic.close();
    await Promise.all(stops.map((stop) => stop()));
  }
}

/** The best of three, since a warm-up or a busy moment of the machine can only lower it. */
async function capacityOf([traffic]) {
  const figures = [];
  while (figures.length < 3) figures.push(await traffic.capacity(1500));
  return Math.max(...figures);
}

const served = (requests) => requests.filter(({ outcome }) => outcome === 'served');
const shareServed = (requests) => (requests.length > 0 ? served(requests).length / requests.length : null);

async function surge(traffic, capacity, load) {
  await traffic.visitRoutes();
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

/** Traffic that the unprotected app serves in full. */
async function ripple(traffic, { connections, periods }) {
  await traffic.connect(connections);
  const sent = [];
  for (const period of periods) sent.push(...(await traffic.offer(...period)));
  return { served: shareServed(await Promise.all(sent)) };
}

/** Gives each entrant with `points`, one for each load. Capacity is that of the app with no protection. */
export async function rideSurges(row, { nodeFlags, onTurn }) {
  const unprotected = { ...row.entrants[0], name: 'no protection' };
  const capacity = row.harmless ? undefined : await withServers(row, [unprotected], () => [], capacityOf);
  const entrants = row.entrants.map((entrant) => ({ ...entrant, capacity, points: [] }));
  for (const load of row.loads) {
    const drive = (traffic) =>
      row.harmless ? ripple(traffic, row.harmless) : surge(traffic, capacity, load);
    for (const batch of row.usesLittleCpu ? [entrants] : entrants.map((entrant) => [entrant])) {
      const points = await withServers(row, batch, nodeFlags, (traffics) => Promise.all(traffics.map(drive)));
      batch.forEach((entrant, i) => entrant.points.push(points[i]));
      onTurn();
    }
  }
  return entrants;
}
