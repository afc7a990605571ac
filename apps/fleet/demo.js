// Three replicas on one Redis, with traffic and a cycle of troubles to watch on the dashboard.
import { setTimeout as sleep } from 'node:timers/promises';
import { startRedis } from '../../harness/redis-server.js';
import { startFleet } from './fleet.js';
import { bot, crowd, sendTraffic, shoppers } from './traffic.js';

const redis = await startRedis();
const { replicas, setPartner } = await startFleet({
  variables: { REDIS_URL: redis.url },
  onLine: ({ name }, line) => console.log(`  ${name}  ${line}`),
});

const dashboard = `Dashboard: ${replicas[0].url}/limits`;

async function trouble(partner, mode, seconds) {
  console.log(`\nThe ${partner} service is ${mode} for ${seconds} s. ${dashboard}`);
  await setPartner(partner, mode);
  await sleep(seconds * 1000);
  await setPartner(partner, 'healthy');
  console.log(`\nThe ${partner} service is healthy again`);
}

async function flood(route, seconds) {
  console.log(`\nA bot floods ${route} for ${seconds} s`);
  await sendTraffic({ replicas, streams: [bot(route, 25)], signal: AbortSignal.timeout(seconds * 1000) });
}

async function surge(replica, route, seconds) {
  console.log(`\nA crowd asks ${replica.name} for more ${route} than it can serve, for ${seconds} s`);
  const signal = AbortSignal.timeout(seconds * 1000);
  await sendTraffic({ replicas: [replica], streams: [crowd(route, 100)], signal });
}

console.log(`
${dashboard}

${replicas.map(({ name, url }) => `${name}: ${url}`).join('\n')}
Redis:     ${redis.url}

Ctrl-C stops them all.`);

void sendTraffic({ replicas, streams: shoppers(Math.random) });
for (;;) {
  await sleep(10_000);
  await Promise.all([trouble('payments', 'down', 20), sleep(5000).then(() => flood('POST /orders', 20))]);
  await sleep(10_000);
  await Promise.all([trouble('inventory', 'slow', 12), flood('GET /orders/quote', 15)]);
  await sleep(10_000);
  await surge(replicas[2], 'GET /catalog/search', 12);
}
