import { lookup, type SrvRecord } from 'node:dns';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import type { ClusterOptions } from 'ioredis';
import { RedisError } from './redis-error.js';
import { connectingMs } from './redis-socket.js';
import type { Endpoint } from './settings.js';
import type { Timing } from './timing.js';

/** The addresses behind a name that a Cluster was given, best first. Rejects with a `RedisError`. */
export async function lookUp(node: Endpoint, options: ClusterOptions, timing: Timing): Promise<Endpoint[]> {
  if (!node.host || isIP(node.host)) return [node];
  const waitMs = connectingMs(timing);
  const nodes = await timing.clock
    .awaitUntil(timing.clock.now() + waitMs, resolve(node, options))
    .catch((cause) => Promise.reject(RedisError.from(node, cause)));
  if (nodes?.length) return nodes;
  throw new RedisError(
    node,
    nodes ? 'its SRV records lead to no address' : `no answer from DNS for ${waitMs} ms`,
  );
}

/** As ioredis finds a Cluster's first nodes. Node's own lookup is left to the socket, so that TLS sees the name. */
async function resolve(node: Endpoint, options: ClusterOptions): Promise<Endpoint[]> {
  const { useSRVRecords, resolveSrv, dnsLookup = lookup } = options;
  const nodeAt = async (name: string, port = node.port): Promise<Endpoint> => {
    return { ...node, host: dnsLookup === lookup ? name : await promisify(dnsLookup)(name), port };
  };
  if (!useSRVRecords) return [await nodeAt(node.host!)];
  const records = ((await promisify(resolveSrv!)(node.host!)) ?? []) as SrvRecord[];
  const sorted = records.toSorted((a, b) => a.priority - b.priority || b.weight - a.weight);
  const found = await Promise.allSettled(sorted.map(({ name, port }) => nodeAt(name, port)));
  return found.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
}
