import proxyAddr from 'proxy-addr';
import { z } from 'zod';
import { LimitStorage } from '../storage/limit-storage.js';
import { Clock } from '../time/clock.js';
import { breakerSchema } from './breaker-schema.js';
import { limitSchema, storageErrorPolicy } from './limit-schema.js';
import type { HeaderStyle } from './module-options.js';
import * as v from './values.js';

/** Whether the proxy at `address`, `hop` steps from the app, is believed. */
export type ProxyTrust = (address: string, hop: number) => boolean;

const HEADER_STYLES: HeaderStyle[] = ['x-ratelimit', 'draft-10', 'draft-12'];

/** An environment variable delivers a list as text with commas. */
export const listOf = (input: unknown): unknown[] =>
  (typeof input === 'string' ? input.split(',') : [input].flat()).filter((item) => !v.isUnset(item));

const headers = v.value(`false, or a list of ${v.quoted(HEADER_STYLES)}`, (input) => {
  const styles = v.isOff(input) ? [] : listOf(input).map((style) => v.choiceOf(HEADER_STYLES, style));
  return styles.every((style) => style !== undefined) ? styles : undefined;
});

/** `false` for an empty list, and `undefined` for a bad one. */
function subnetsOf(input: unknown): ProxyTrust | false | undefined {
  try {
    const subnets = listOf(input).map((subnet) => (subnet as string).trim().toLowerCase());
    // A bare number would pass for an address.
    if (subnets.some((subnet) => v.numberOf(subnet) >= 0)) return undefined;
    return subnets.length > 0 && proxyAddr.compile(subnets);
  } catch {
    return undefined;
  }
}

const trustProxy = v.value<ProxyTrust | false>(
  "the number of proxies in front of the app, or a list of their subnets such as ['10.0.0.0/8']; " +
    'never true, as any client could then pick its own address',
  (input) => {
    const [first, ...others] = listOf(input);
    if (others.length > 0) return subnetsOf(input);
    if (v.isOff(first)) return false;
    const hops = v.wholeNumberOf(first, 0);
    if (hops !== undefined) return hops > 0 && ((_, hop) => hop < hops);
    return subnetsOf(input);
  },
);

/** Off is 128: each address stands alone. */
const ipv6Subnet = v.value('false, or a prefix length from 1 to 128', (input) =>
  v.isOff(input) ? 128 : v.wholeNumberOf(input, 1, 128),
);

export interface SheddingSettings {
  readonly enabled: boolean;
  /** Milliseconds. */
  readonly maxWait: number;
}

export const SHEDDING_DEFAULTS = { maxWait: 4000 };

const maxWait = v.value("a duration from 1 ms to a minute, such as 500 or '2s'", (input) =>
  v.within(v.millisecondsOf(input), 1, 60_000),
);

export const sheddingOverrideSchema = v.fields(v.optional({ enabled: v.flag, maxWait }));

/** A feature that is given as `false` or as its fields. Off is `undefined`. */
const feature = <Shape extends z.ZodRawShape>(name: string, shape: Shape) =>
  v.unlessOff(v.fields(shape, { enabled: `write ${name}: true or ${name}: false` }));

const loadShedding = feature('loadShedding', {
  maxWait: maxWait.default(SHEDDING_DEFAULTS.maxWait),
  key: v.callback<(request: unknown) => unknown>("(request) => the client's name").optional(),
});

const propagation = feature('propagation', {
  deadline: v.unlessOff(v.positiveDuration).optional(),
  trust: v
    .value(
      "false, or a list of subnets such as ['10.0.0.0/8']",
      (input) => !v.isOff(input) && subnetsOf(input),
    )
    .default(false),
});

export type PropagationSettings = NonNullable<z.output<typeof propagation>>;

const NOT_IN_ENTRY = v.misplaced('this goes at the top of the options, not in an entry of environments');

export const moduleSchema = v.fields({
  limits: v.named(limitSchema).default({}),
  breakers: v.named(breakerSchema).default({}),
  loadShedding: loadShedding.optional(),
  propagation: propagation.optional(),
  storage: v
    .value(
      'a MemoryStorage, a RedisStorage, a PostgresStorage, or a SharedStorage around a backend of your own',
      (input) => (input instanceof LimitStorage ? input : undefined),
    )
    .optional(),
  enabled: v.flag.default(true),
  headers: headers.default(['x-ratelimit']),
  trustProxy: trustProxy.optional(),
  ipv6Subnet: ipv6Subnet.default(64),
  onStorageError: storageErrorPolicy.default('local'),
  clock: v
    .value('a Clock, such as a ManualClock', (input) => (input instanceof Clock ? input : undefined))
    .optional(),
  // `configure` takes these two off the top level, so only an entry's are seen here.
  environments: NOT_IN_ENTRY,
  environment: NOT_IN_ENTRY,
});
