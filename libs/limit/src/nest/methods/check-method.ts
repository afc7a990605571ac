import type { Type } from '@nestjs/common';
import { types } from 'node:util';
import type { z } from 'zod';
import {
  breakerFields,
  failureRuleFields,
  hedgeSchema,
  lastGoodSchema,
  retrySchema,
  withOrderedOpenTimes,
} from '../../config/breaker-schema.js';
import type { EnvironmentOptions } from '../../config/module-options.js';
import { asLiteral } from '../../config/literal.js';
import { declaredIn, notDeclared, type Problems } from '../../config/problems.js';
import * as v from '../../config/values.js';
import { responseParameterOf } from './handler-response.js';
import type { Method, MethodSpec, Use } from './method-spec.js';

type Kind = 'promise' | 'observable' | 'async-iterable';

const fallbackFields = {
  fallback: v.orFunction("a method's name, or a function", (input) =>
    typeof input === 'string' ? input.trim() : undefined,
  ),
  returns: v.choice<Kind>('promise', 'observable', 'async-iterable'),
};

const methodFields = {
  ...failureRuleFields,
  ...v.optional({
    ...fallbackFields,
    retry: retrySchema,
    hedge: hedgeSchema,
    deadline: v.orFunction(
      "false, a duration such as '250ms' or '1.5s', or a function of the arguments",
      (input) => v.durationOrOff.safeParse(input).data,
    ),
    merge: v.flag,
    lastGood: lastGoodSchema,
    resultKey: v.callback<Method>('(...args) => string'),
    timeout: v.durationOrOff,
    key: v.callback<Method>('(...args) => string'),
  }),
};

const namedBreakerSchema = v.fields(
  methodFields,
  Object.fromEntries(
    Object.keys(breakerFields).map((field) => [
      field,
      "all who name a breaker share this: set it in the module's breakers",
    ]),
  ),
);
const ownBreakerSchema = withOrderedOpenTimes(v.fields({ ...breakerFields, ...methodFields }));

const paceSchema = v.fields(
  v.optional({
    ...fallbackFields,
    key: v.orFunction("'global', or a function of the arguments", (input) =>
      v.choiceOf<'global'>(['global'], input),
    ),
    cost: v.orFunction(
      'a number of at least 0, or a function of the arguments',
      (input) => v.amount(0).safeParse(input).data,
    ),
  }),
);

/** The checked decorators of one method. */
export interface MethodSettings {
  /** `Class.method`. */
  readonly label: string;
  readonly kind: Kind;
  readonly breaker?: z.output<typeof ownBreakerSchema>;
  readonly paces: (z.output<typeof paceSchema> & { readonly name: string })[];
}

/** Reads a method's decorators. The result is only to be used once `problems` has none. */
export function checkMethod(
  type: Type,
  spec: MethodSpec,
  options: EnvironmentOptions,
  problems: Problems,
): MethodSettings {
  const label = `${type.name}.${String(spec.key)}`;

  function read<T extends { fallback?: unknown }>(
    decorator: string,
    use: Use,
    schema: z.ZodType<T>,
  ): T | undefined {
    const given = use.options ?? {};
    const { fallback, returns } = given as { fallback?: unknown; returns?: unknown };
    const complain = (field: string, found: unknown, advice: string): void =>
      problems.add([label, decorator, field], found, advice);
    const name = typeof fallback === 'string' && fallback.trim();
    if (name === spec.key) complain('fallback', fallback, 'a method cannot be its own fallback');
    else if (name && typeof type.prototype[name] !== 'function')
      complain('fallback', fallback, `${type.name} has no such method`);
    // Taken for a promise, a stream would count as a success before it has begun.
    if (returns === 'promise' && evidentKind(spec) === 'observable')
      complain('returns', returns, 'the method is annotated as Observable');
    if ((returns === 'promise' || returns === 'observable') && evidentKind(spec) === 'async-iterable')
      complain('returns', returns, 'the method is an async generator');
    return problems.check(schema, given, (path) => [label, decorator, ...path]);
  }

  const [use] = spec.breakers;
  const breakerName = use?.name;
  if (spec.breakers.length > 1)
    problems.add([label, '@CircuitBreaker'], namesOf(spec.breakers), 'a method takes only one');
  const breaker =
    use && read('@CircuitBreaker', use, breakerName === undefined ? ownBreakerSchema : namedBreakerSchema);
  if (breaker?.hedge && responseParameterOf(spec.prototype, spec.key)) {
    const advice = 'two attempts cannot write one @Res(): hedge the call that the handler makes';
    problems.add([label, '@CircuitBreaker', 'hedge'], Object(use.options).hedge, advice);
  }
  const breakers = declaredIn(options.breakers);
  if (breakerName !== undefined && !breakers.includes(breakerName)) {
    problems.add([label, '@CircuitBreaker'], breakerName, notDeclared('breaker', breakers));
  }
  const paces = spec.paces.map((pace) => ({ ...read('@Pace', pace, paceSchema), name: pace.name! }));
  for (const { name } of paces)
    checkPaceLimit(name, options, (advice) => problems.add([label, '@Pace'], name, advice));

  if (spec.signals.length > 1)
    problems.add([label, '@CallSignal'], spec.signals, 'a method takes it on only one parameter');
  const kind = breaker?.returns ?? paces.find(({ returns }) => returns)?.returns ?? evidentKind(spec);
  const isKindGiven = [...spec.breakers, ...spec.paces].some(({ options }) => Object(options).returns);
  if (!spec.original) {
    problems.add(
      [label, '@CircuitBreaker'],
      undefined,
      '@CallSignal() works only under @CircuitBreaker or @Pace',
    );
  } else if (!kind && !isKindGiven) {
    const ways =
      "make the method async, annotate it as Promise or Observable (not with `import type`), or set returns: 'promise', 'observable' or 'async-iterable'";
    problems.add([label, 'returns'], undefined, ways);
  }
  for (const field of ['merge', 'lastGood'] as const) {
    const advice = breaker?.[field] && adviceOnSharing(spec, kind, breaker.resultKey);
    if (advice) problems.add([label, '@CircuitBreaker', field], Object(use.options)[field], advice);
  }
  return { label, kind: kind!, breaker, paces };
}

function adviceOnSharing(spec: MethodSpec, kind: Kind | undefined, resultKey: unknown): string | undefined {
  if (kind === 'async-iterable') return 'a generator has no one result to share';
  if (responseParameterOf(spec.prototype, spec.key))
    return 'a handler that takes @Res() has no result to share: put this on the call that it makes';
  if (resultKey) return undefined;
  return 'this needs a resultKey: a function of the arguments that names all that the result depends on, such as the tenant';
}

const namesOf = (uses: Use[]): unknown[] => uses.map(({ name }) => name);

function checkPaceLimit(
  name: string,
  { limits }: EnvironmentOptions,
  complain: (advice: string) => void,
): void {
  const declared = declaredIn(limits);
  if (!declared.includes(name)) return complain(notDeclared('limit', declared));
  const { maxWait, queue, maxConcurrent }: Record<string, unknown> = { ...asLiteral(limits![name]) };
  // Without a wait, a limit on concurrency is a bulkhead for the fleet. A rate would pace nothing.
  if (v.isUnset(maxWait) && v.isUnset(queue) && v.isUnset(maxConcurrent))
    complain('that limit must say how long a call may wait, with maxWait or queue');
}

function evidentKind({ prototype, key, original }: MethodSpec): Kind | undefined {
  const returned = Reflect.getMetadata('design:returntype', prototype, key)?.prototype;
  if (types.isAsyncFunction(original))
    return types.isGeneratorFunction(original) ? 'async-iterable' : 'promise';
  if (returned?.then) return 'promise';
  return returned?.subscribe ? 'observable' : undefined;
}
