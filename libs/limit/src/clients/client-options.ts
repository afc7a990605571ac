import type { z } from 'zod';
import type { CallOptions } from '../config/breaker-options.js';
import { hedgeSchema, lastGoodSchema, retrySchema } from '../config/breaker-schema.js';
import type { Duration } from '../config/value-types.js';
import * as v from '../config/values.js';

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

type OfRequest = (request: unknown) => unknown;

const orFunction = <T>(expected: string, read: (input: unknown) => T | undefined): z.ZodType<T | OfRequest> =>
  v.value<T | OfRequest>(`${expected}, or a function of the request`, (input) =>
    typeof input === 'function' ? (input as OfRequest) : read(input),
  );

const pace = v.value("a limit's name, or a list of names", (input) => {
  const names = [input].flat();
  return names.every((name) => typeof name === 'string') ? names.map((name) => name.trim()) : undefined;
});

export const clientSchema = v
  .fields(
    v.optional({
      fallback: v.callback<(error: unknown, request: unknown) => unknown>('(error, request) => result'),
      retry: retrySchema,
      hedge: hedgeSchema,
      deadline: orFunction(
        "false, a duration such as '1.5s'",
        (input) => v.durationOrOff.safeParse(input).data,
      ),
      pace,
      key: orFunction("'host'", (input) => v.choiceOf<'host'>(['host'], input)),
      merge: v.flag,
      lastGood: lastGoodSchema,
      resultKey: v.callback<OfRequest>('(request) => string'),
    }),
  )
  .refine(({ merge, lastGood, resultKey }) => resultKey || !(merge || lastGood), {
    path: ['resultKey'],
    error: 'merge and lastGood need a function of the request that names all that its response depends on',
  });

export type ClientSettings = z.output<typeof clientSchema>;
