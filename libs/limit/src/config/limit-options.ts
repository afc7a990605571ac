import type { ExecutionContext } from '@nestjs/common';
import type { Duration, Flag, Numeric, Percentage } from './value-types.js';

/** The algorithms that a limit can use. */
export type AlgorithmName =
  'token-bucket' | 'leaky-bucket' | 'fixed-window' | 'sliding-window' | 'calendar-window';

/** While the storage is unavailable: enforce the limit in each process, admit everyone, or fail with a 503. */
export type StorageErrorPolicy = 'local' | 'allow' | 'deny';

/** The usual fields of an HTTP request. Annotate the parameter to use a type of your own, or a socket's. */
export interface LimitRequest {
  readonly ip?: string;
  readonly method: string;
  readonly url: string;
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly params: Readonly<Record<string, string>>;
  readonly query: Readonly<Record<string, string | undefined>>;
  /** Absent if none was sent. Guards run before pipes, so its fields are not yet validated. */
  readonly body?: Readonly<Record<string, string | undefined>>;
  /** Present once your authentication has set it. */
  readonly user: Readonly<Record<string, string>>;
}

/** What the guard knows of the sender of a request. */
export interface LimitClient {
  /** As `key: 'ip'` gives it: past trusted proxies, and one value for a whole IPv6 subnet. */
  readonly address: string;
}

/** A function of the HTTP request, the socket or the message's context. Its parameter may have any annotation. */
export type RequestReader<T> =
  ((request: LimitRequest, context: ExecutionContext, client: LimitClient) => T) | CallableFunction;

/** The settings of a limit that `override` can change while the app runs. */
export interface LimitOverride {
  /** A count per period, such as `'100/s'`, `'10/15min'` or `'1000/month'`. */
  rate?: string;
  /** In place of `rate`: the most holders of a slot at one time for each key, over all replicas. */
  maxConcurrent?: Numeric;
  /** Calls that may go at once after an idle spell. Default: the rate's count for a token bucket, 1 for a leaky one. */
  burst?: Numeric;
  /** The longest that a caller is held in place of a refusal. Buckets and slots only. Default 0. */
  maxWait?: Duration | false;
  /** Places in the queue: another way to write `maxWait`, as `queue ÷ rate`. */
  queue?: Numeric | false;
  /** Time to go from a third of the rate to all of it after an idle spell. Leaky bucket only. Default off. */
  warmUp?: Duration | false;
  /** After a refusal, refuse that key for this long. Default off. */
  blockFor?: Duration | false;
  /** Count and report refusals, but admit at once and send no headers. Default `false`. */
  dryRun?: Flag;
}

/** The settings that `lookup` can give one key. Here a count of 0, as in `'0/h'`, refuses everything. */
export interface KeySettings extends LimitOverride {
  /** The IANA zone in which a calendar window turns. Default `'UTC'`. */
  timeZone?: string;
  /** A day and time at which a calendar window turns. ISO text with no offset is read in `timeZone`. Default: the period's start. */
  anchor?: Date | string;
}

/** A key's own settings, `undefined` for the limit as declared, or `false` for no limit. */
export type LookupResult = KeySettings | false | undefined | null;

/** A limit. It needs a `rate` or a `maxConcurrent`, here or from the environment's entry. */
export interface LimitOptions extends KeySettings {
  /** Default `'token-bucket'`, or `'calendar-window'` with a rate per month or year, a `timeZone` or an `anchor`. */
  algorithm?: AlgorithmName;
  /** Finds a key's own settings, such as those of a customer's plan, within a second. */
  lookup?: (key: string) => LookupResult | Promise<LookupResult>;
  /** How long an answer of `lookup` counts as fresh. Default `'1 min'`. */
  lookupTtl?: Duration;
  /** How long the slots of a replica that was killed stay taken. Default `'15s'`. */
  lease?: Duration;
  /** A slot that is held for longer is taken back, and its decision's `signal` aborts. Default off. */
  maxHold?: Duration | false;
  /** Default: the module's. */
  onStorageError?: StorageErrorPolicy;
  /** The share of the limit that each replica enforces during an outage. Default `'100%'`. */
  localShare?: Percentage;
  /** A plain `Throttle` applies this limit beside whichever others a route has. Default `false`. */
  always?: Flag;
  /** Keeps the heaviest keys of the last five minutes, for `top()`. Default `false`. */
  trackKeys?: Flag;
  /** Whose allowance a request spends. A function may be async. Default `'ip'`. */
  key?: 'ip' | 'global' | RequestReader<string | number | undefined | Promise<string | number | undefined>>;
  /** Permits that a request spends. Default 1. */
  cost?: Numeric | RequestReader<number>;
  /** Requests for which this is true are not limited. */
  skipIf?: RequestReader<boolean>;
  /** Gives the cost back if this is true of the finished HTTP response, which may be annotated as the adapter's. */
  refundIf?: { test(response: { readonly statusCode: number }): boolean }['test'];
  /** A separate allowance for each handler. Default `false`. */
  perHandler?: Flag;
}
