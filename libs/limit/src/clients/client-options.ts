import type { CallOptions } from '../config/breaker-options.js';
import type { Duration } from '../config/value-types.js';

/** The options of a protected client. Its functions get the outgoing request. */
export interface ClientOptions<Request, Result> extends Omit<CallOptions, 'deadline'> {
  /** Answers in place of an error or a refusal. */
  fallback?(error: unknown, request: Request): Result | PromiseLike<Result>;
  /** For the whole call, with its waits and retries. A computed time of 0 or less has passed. Default off. */
  deadline?: Duration | false | ((request: Request) => Duration | false | undefined);
  /** The names of the limits that each attempt is charged to and waits for, under the key `'global'`. Default: none. */
  pace?: string | readonly string[];
  /** Gives each host, or each key, a circuit of its own. Default: one for all. */
  key?: 'host' | ((request: Request) => string | number | undefined);
  /** Names all that a response depends on, for `merge` and `lastGood`. A request that gets none shares nothing. */
  resultKey?(request: Request): string | number | undefined;
}
