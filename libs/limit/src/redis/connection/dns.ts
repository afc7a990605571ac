import { lookup, type SrvRecord } from 'node:dns';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import type { ClusterOptions, RedisOptions } from 'ioredis';

/** The addresses behind a name that a Cluster was given, best first. */
export type Resolver = (node: RedisOptions) => Promise<RedisOptions[]>;

/** As ioredis finds a Cluster's first nodes. Node's own lookup is left to the socket, so that TLS sees the name. */
export function resolverOf({ useSRVRecords, resolveSrv, dnsLookup = lookup }: ClusterOptions): Resolver {
  const addressOf = async (name: string): Promise<string> =>
    dnsLookup === lookup ? name : promisify(dnsLookup)(name);

  return async (node) => {
    const { host: name, port } = node;
    if (!name || isIP(name)) return [node];
    if (!useSRVRecords) return [{ ...node, host: await addressOf(name), port }];
    const records = ((await promisify(resolveSrv!)(name)) ?? []) as SrvRecord[];
    const found = await Promise.allSettled(
      records
        .toSorted((a, b) => a.priority - b.priority || b.weight - a.weight)
        .map(async (record) => ({ ...node, host: await addressOf(record.name), port: record.port })),
    );
    const nodes = found.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
    if (nodes.length === 0) throw new Error('its SRV records lead to no address');
    return nodes;
  };
}
