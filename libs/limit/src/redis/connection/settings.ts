import type { Cluster, ClusterNode, ClusterOptions, NatMap, Redis, RedisOptions } from 'ioredis';
import { isUnset } from '../../config/literal.js';
import { ioredis } from './ioredis.js';

/** A URL, ioredis options (Sentinel included), or an ioredis client whose settings are copied. */
export type RedisConnection = string | RedisOptions | Redis | Cluster;

/** How to reach one server. Its `label`, if it has one, names it in errors. */
export type Endpoint = RedisOptions & { readonly label?: string };

/** A server whose address and credentials are looked up anew for each attempt to connect. */
export interface Server {
  readonly label: string;
  locate(): Endpoint | Promise<Endpoint>;
}

/** Where Redis is. */
export interface Settings {
  /** The one master or, for a Cluster, the nodes to ask for the masters. */
  readonly endpoints: readonly RedisOptions[];
  readonly cluster?: ClusterOptions;
  readonly keyPrefix: string;
  /** With those that the user has changed since, as token authentication does. They override all others. */
  withCredentials(endpoint: Endpoint): Endpoint;
}

const CREDENTIALS = [
  'username',
  'password',
  'tls',
  'sentinelUsername',
  'sentinelPassword',
  'sentinelTLS',
] as const;

const EXPECTED =
  "a URL such as 'redis://user:password@host:6379/0', ioredis options with a host, a path or sentinels, " +
  'or an ioredis Redis or Cluster';

/** The value is never shown, as it may hold a password anywhere. */
function invalid(problem: string): Error {
  return new Error(`The connection of RedisStorage ${problem}: expected ${EXPECTED}`);
}

export function readSettings(connection: RedisConnection | undefined): Settings {
  if (isUnset(connection) || connection === null)
    throw invalid('is missing (is its environment variable set?)');
  if (isOfNodeRedis(Object(connection)))
    throw invalid(
      "is a client or the options of node-redis (the package 'redis'), and only ioredis will do. Pass its URL",
    );
  // A client is known by its shape, as it may come from another copy of ioredis.
  const { isCluster, options } = connection as Redis;
  if (isCluster) return readCluster(connection as Cluster);
  const endpoint = typeof connection === 'string' ? readUrl(connection) : readOptions(options ?? connection);
  const withCredentials = watchCredentials(() => (connection as Redis).options ?? Object(connection));
  return { endpoints: [endpoint], keyPrefix: String(endpoint.keyPrefix ?? ''), withCredentials };
}

/** Where a server that names itself `host:port` can be reached from here. */
export function translate({ natMap }: { natMap?: NatMap }, host: string, port: number): Endpoint {
  const key = `${host}:${port}`;
  return (typeof natMap === 'function' ? natMap(key) : natMap?.[key]) ?? { host, port };
}

function isOfNodeRedis(given: object): boolean {
  const isClient = 'isOpen' in given && 'sendCommand' in given;
  return isClient || (!('host' in given) && ['url', 'socket', 'rootNodes'].some((name) => name in given));
}

function watchCredentials(read: () => RedisOptions | undefined): Settings['withCredentials'] {
  const first = { ...read() };
  return (endpoint) => {
    const now = read() ?? {};
    const changed = CREDENTIALS.filter((name) => now[name] !== first[name]);
    return { ...endpoint, ...Object.fromEntries(changed.map((name) => [name, now[name]])) };
  };
}

function readCluster(cluster: Cluster): Settings {
  const { redisOptions, keyPrefix } = cluster.options;
  const nodes = (cluster as unknown as { startupNodes: ClusterNode[] }).startupNodes;
  if (!Array.isArray(nodes) || nodes.length === 0) throw invalid('is a Cluster with no nodes');
  // What a URL leaves out, ioredis fills with defaults, which must not replace the user's options.
  const defaults = new Map<string, unknown>(Object.entries(new ioredis.Redis({ lazyConnect: true }).options));
  defaults.delete('host');
  defaults.delete('port');
  const endpoints = nodes.map((node) => {
    const given = typeof node === 'string' ? readUrl(node) : typeof node === 'number' ? { port: node } : node;
    const set = Object.entries(given).filter(([name, field]) => field && field !== defaults.get(name));
    const own: RedisOptions = Object.fromEntries(set);
    // A `rediss://` URL only says `tls: true`.
    const tls = typeof own.tls === 'object' ? own.tls : redisOptions?.tls || own.tls;
    return readOptions({ host: '127.0.0.1', ...redisOptions, ...own, tls, db: 0 });
  });
  const withCredentials = watchCredentials(() => cluster.options.redisOptions);
  return { endpoints, cluster: cluster.options, keyPrefix: String(keyPrefix ?? ''), withCredentials };
}

function readUrl(input: string): RedisOptions {
  const text = input.trim();
  if (/^\/[^/]/.test(text)) return readOptions({ path: text });
  const href = /^[\w.-]+:\d+$/.test(text) ? `redis://${text}` : text;
  const url = URL.canParse(href) ? new URL(href) : undefined;
  if (url && !/^rediss?:$/.test(url.protocol))
    throw invalid('is a URL that begins with neither redis:// nor rediss://');
  // A password with a bare /, ? or # can still parse, with a part of it taken for the host.
  const isWhole = url?.hostname && /^\/?\d*$/.test(url.pathname) && !url.hash && !url.search.includes('@');
  if (!isWhole || /%(?![\da-f]{2})/i.test(url.href)) {
    throw invalid('is a malformed URL (signs in a password must be percent-encoded)');
  }
  return readOptions(new ioredis.Redis(url.href, { lazyConnect: true }).options);
}

function readOptions(options: RedisOptions): RedisOptions {
  const { host, port, path, sentinels, name, Connector } = options;
  if (isUnset(host) && !path && !sentinels && !Connector) throw invalid('names no server');
  if (sentinels && !(sentinels.length > 0 && name)) throw invalid("lacks its sentinels or its master's name");
  const portNumber = isUnset(port) ? 6379 : Number(port);
  if (!Number.isInteger(portNumber) || portNumber < 1 || portNumber > 65_535) throw invalid('has a bad port');
  return { ...options, port: portNumber };
}
