import type { z } from 'zod';
import { hedgeSchema, lastGoodSchema, retrySchema } from '../config/breaker-schema.js';
import * as v from '../config/values.js';

type OfRequest = (request: unknown) => unknown;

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
      deadline: v.orFunction(
        "false, a duration such as '1.5s', or a function of the request",
        (input) => v.durationOrOff.safeParse(input).data,
      ),
      pace,
      key: v.orFunction("'host', or a function of the request", (input) =>
        v.choiceOf<'host'>(['host'], input),
      ),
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
