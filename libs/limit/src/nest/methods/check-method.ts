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

const ON_BREAKER = "all who name a breaker share this: set it in the module's breakers";
const misplacedFields = Object.fromEntries(Object.keys(breakerFields).map((field) => [field, ON_BREAKER]));
const namedBreakerSchema = v.fields(methodFields, misplacedFields);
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

const NO_KIND =
  "make the method async, annotate it as Promise or Observable (not with `import type`), or set returns: 'promise', 'observable' or 'async-iterable'";

/** The checked decorators of one method. */
export interface MethodSettings {
  /** `Class.method`. */
  readonly label: string;
  readonly kind: Kind;
  /** Where a route's handler takes a `@Res()` that it may write to. */
  readonly responseAt: number | undefined;
  readonly breakerName: string | undefined;
  readonly breaker: z.output<typeof ownBreakerSchema> | undefined;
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

  function complain(path: string[], found: unknown, advice: string | undefined): void {
    if (advice) problems.add([label, ...path], found, advice);
  }

  function read<T>(decorator: string, use: Use, schema: z.ZodType<T>): T | undefined {
    const { fallback, returns } = Object(use.options);
    complain([decorator, 'fallback'], fallback, adviceOnFallback(type, spec, fallback));
    complain([decorator, 'returns'], returns, adviceOnReturns(spec, returns));
    return problems.check(schema, use.options ?? {}, (path) => [label, decorator, ...path]);
  }

  const [use] = spec.breakers;
  const names = spec.breakers.map(({ name }) => name);
  const [breakerName] = names;
  if (names.length > 1) complain(['@CircuitBreaker'], names, 'a method takes only one');
  const breaker =
    use && read('@CircuitBreaker', use, breakerName === undefined ? ownBreakerSchema : namedBreakerSchema);
  const declared = declaredIn(options.breakers);
  if (breakerName !== undefined && !declared.includes(breakerName))
    complain(['@CircuitBreaker'], breakerName, notDeclared('breaker', declared));
  const paces = spec.paces.map((pace) => ({ ...read('@Pace', pace, paceSchema), name: pace.name! }));
  for (const { name } of paces) complain(['@Pace'], name, adviceOnPace(name, options));
  if (spec.signals.length > 1)
    complain(['@CallSignal'], spec.signals, 'a method takes it on only one parameter');

  const kind = breaker?.returns ?? paces.find(({ returns }) => returns)?.returns ?? evidentKind(spec);
  const isKindGiven = [...spec.breakers, ...spec.paces].some(({ options }) => Object(options).returns);
  if (!spec.original)
    complain(['@CircuitBreaker'], undefined, '@CallSignal() works only under @CircuitBreaker or @Pace');
  else if (!kind && !isKindGiven) complain(['returns'], undefined, NO_KIND);

  const response = responseParameterOf(spec.prototype, spec.key);
  const complainOf = (field: 'hedge' | 'merge' | 'lastGood', advice: string | undefined): void =>
    complain(['@CircuitBreaker', field], Object(use?.options)[field], breaker?.[field] ? advice : undefined);
  if (response)
    complainOf('hedge', 'two attempts cannot write one @Res(): hedge the call that the handler makes');
  complainOf('merge', adviceOnSharing(kind, response, breaker?.resultKey));
  complainOf('lastGood', adviceOnSharing(kind, response, breaker?.resultKey));
  const responseAt = kind === 'async-iterable' ? undefined : response?.index;
  return { label, kind: kind!, responseAt, breakerName, breaker, paces };
}

function adviceOnFallback(type: Type, spec: MethodSpec, fallback: unknown): string | undefined {
  const name = typeof fallback === 'string' && fallback.trim();
  if (name === spec.key) return 'a method cannot be its own fallback';
  return name && typeof type.prototype[name] !== 'function' ? `${type.name} has no such method` : undefined;
}

/** Taken for a promise, a stream would count as a success before it has begun. */
function adviceOnReturns(spec: MethodSpec, returns: unknown): string | undefined {
  const evident = returns === 'promise' || returns === 'observable' ? evidentKind(spec) : undefined;
  if (evident === 'async-iterable') return 'the method is an async generator';
  return returns === 'promise' && evident === 'observable'
    ? 'the method is annotated as Observable'
    : undefined;
}

function adviceOnSharing(kind: Kind | undefined, response: unknown, resultKey: unknown): string | undefined {
  if (kind === 'async-iterable') return 'a generator has no one result to share';
  if (response)
    return 'a handler that takes @Res() has no result to share: put this on the call that it makes';
  if (resultKey) return undefined;
  return 'this needs a resultKey: a function of the arguments that names all that the result depends on, such as the tenant';
}

function adviceOnPace(name: string, { limits }: EnvironmentOptions): string | undefined {
  const declared = declaredIn(limits);
  if (!declared.includes(name)) return notDeclared('limit', declared);
  const { maxWait, queue, maxConcurrent }: Record<string, unknown> = { ...asLiteral(limits![name]) };
  // Without a wait, a limit on concurrency is a bulkhead for the fleet. A rate would pace nothing.
  if (![maxWait, queue, maxConcurrent].every(v.isUnset)) return undefined;
  return 'that limit must say how long a call may wait, with maxWait or queue';
}

function evidentKind({ prototype, key, original }: MethodSpec): Kind | undefined {
  const returned = Reflect.getMetadata('design:returntype', prototype, key)?.prototype;
  if (types.isAsyncFunction(original))
    return types.isGeneratorFunction(original) ? 'async-iterable' : 'promise';
  if (returned?.then) return 'promise';
  return returned?.subscribe ? 'observable' : undefined;
}
