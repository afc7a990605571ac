import { setTimeout as sleep } from 'node:timers/promises';

/** Load shedding may hold a request for 4 s, and a dependency's queue then takes its own time. */
const ANSWER_WITHIN_MS = 7000;

/** Gives ever new addresses in the range kept for documentation. */
export function anyClient(random) {
  const group = () => Math.floor(random() * 0x10000).toString(16);
  return () => `2001:db8:${group()}:${group()}::1`;
}

/** Everyday traffic, well within every limit. */
export function shoppers(random) {
  const client = anyClient(random);
  return [
    { route: 'POST /orders', partner: 'payments', perSecond: 12, client },
    { route: 'GET /orders/stock', partner: 'inventory', perSecond: 12, client },
    { route: 'GET /orders/quote', partner: 'carrier', perSecond: 5, client },
  ];
}

/** Many clients, of which none asks too often. */
export function crowd(route, perSecond) {
  return { route, perSecond, client: anyClient(Math.random) };
}

/** One client that asks far more often than it may. */
export function bot(route, perSecond) {
  return { route, isBot: true, perSecond, client: () => '203.0.113.7' };
}

/**
 * Acts as clients and their load balancer until `signal` aborts, then waits for the last answers.
 * `onResult` gets each request with its `status`, `retryAfter` and `body`, or with its `error`.
 */
export async function sendTraffic({ replicas, streams, signal, onResult = () => {} }) {
  const pending = new Set();

  async function flow(stream) {
    for (let turn = 0; !signal?.aborted; turn++) {
      const live = replicas.filter(({ up }) => up);
      const sent = send(live[turn % live.length], stream).then((result) => {
        pending.delete(sent);
        onResult(result);
      });
      pending.add(sent);
      await sleep(1000 / stream.perSecond);
    }
  }

  await Promise.all(streams.map(flow));
  await Promise.all(pending);
}

async function send(replica, stream) {
  const [method, path] = stream.route.split(' ');
  const request = { replica: replica.name, stream, from: performance.now() };
  try {
    const response = await fetch(replica.url + (stream.path?.() ?? path), {
      method,
      headers: { 'x-forwarded-for': stream.client(), ...stream.headers },
      signal: AbortSignal.timeout(ANSWER_WITHIN_MS),
    });
    const answer = { status: response.status, retryAfter: response.headers.get('retry-after') };
    return { ...request, ...answer, body: await response.text(), to: performance.now() };
  } catch (error) {
    return { ...request, error: String(error.cause ?? error), to: performance.now() };
  }
}
