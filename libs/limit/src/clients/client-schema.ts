import type { z } from 'zod';
import { hedgeSchema, lastGoodSchema, retrySchema } from '../config/breaker-schema.js';
import * as v from '../config/values.js';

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
