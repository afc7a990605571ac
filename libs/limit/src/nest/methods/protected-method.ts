import { Observable } from 'rxjs';
import type { BreakerCore } from '../../breakers/breaker-core.js';
import { callForPromise } from '../../breakers/call/call-for-promise.js';
import { readCircuitKey } from '../../breakers/circuit/circuit-key.js';
import { IteratorCall } from '../../breakers/call/iterator-call.js';
import type { Partition } from '../../breakers/circuit/partition.js';
import { StreamCall } from '../../breakers/call/stream-call.js';
import type { CallPolicy, RunningAttempt, Work } from '../../breakers/call/work.js';
import { PaceExceededException } from '../../exceptions.js';
import type { Pacer } from '../../limits/pacer.js';
import type { HttpResponse } from '../transports/http-response.js';
import type { MethodSettings } from './check-method.js';
import { responseParameterOf, watchResponse } from './handler-response.js';
import type { Method, MethodSpec } from './method-spec.js';

/** What a method does with each call's arguments, worked out once. */
interface Plan {
  readonly original: Method;
  readonly settings: MethodSettings;
  readonly signalAt: number | undefined;
  readonly responseAt: number | undefined;
  readonly hasFallback: boolean;
  readonly pacer: Pacer | undefined;
  readonly paceKeys: PerLimit;
  readonly paceCosts: PerLimit;
}

/** Gives a key or a cost for each of the method's limits. */
type PerLimit = (self: object, args: unknown[]) => readonly unknown[];

function perLimit(fields: unknown[]): PerLimit {
  if (fields.every((field) => typeof field !== 'function')) return () => fields;
  return (self, args) =>
    fields.map((field) => (typeof field === 'function' ? field.apply(self, args) : field));
}

/** A decorated method, tied to the breaker and the limits of one app. */
export class ProtectedMethod {
  private readonly plan: Plan;

  constructor(
    spec: MethodSpec,
    settings: MethodSettings,
    private readonly breaker: BreakerCore,
    private readonly policy: CallPolicy,
    pacer: Pacer | undefined,
  ) {
    const { paces } = settings;
    this.plan = {
      original: spec.original!,
      settings,
      signalAt: spec.signals.at(0),
      responseAt: responseParameterOf(spec.prototype, spec.key)?.index,
      hasFallback: [settings.breaker, ...paces].some((options) => options?.fallback),
      pacer,
      paceKeys: perLimit(paces.map(({ key = 'global' }) => key)),
      paceCosts: perLimit(paces.map(({ cost = 1 }) => cost)),
    };
  }

  call(self: object, args: unknown[]): unknown {
    const { breaker, policy, plan } = this;
    if (plan.settings.kind !== 'promise') return this.stream(self, args);
    try {
      return callForPromise(breaker, this.partitionFor(self, args), policy, new Invocation(plan, self, args));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private stream(self: object, args: unknown[]): Observable<unknown> | AsyncIterable<unknown> {
    const { breaker, policy, plan } = this;
    const prepare = (): [Partition, Work] => [
      this.partitionFor(self, args),
      new Invocation(plan, self, args),
    ];
    if (plan.settings.kind === 'async-iterable') return new IteratorCall(breaker, policy, prepare).iterate();
    return new Observable((subscriber) => {
      const [partition, work] = prepare();
      new StreamCall(breaker, partition, policy, work, subscriber).subscribe();
    });
  }

  private partitionFor(self: object, args: unknown[]): Partition {
    const key = this.plan.settings.breaker?.key;
    return this.breaker.circuits.get(key && readCircuitKey(key.apply(self, args)));
  }
}

/** One call of a method, with its `this` and its arguments. */
class Invocation implements Work {
  readonly signal: Work['signal'];
  readonly fallback: Work['fallback'];
  readonly pace: Work['pace'];
  readonly watchResponse: Work['watchResponse'];

  constructor(
    private readonly plan: Plan,
    private readonly self: object,
    private readonly args: unknown[],
  ) {
    const { signalAt, responseAt, hasFallback, pacer } = plan;
    const given = signalAt === undefined ? undefined : args[signalAt];
    this.signal = given !== undefined && given instanceof AbortSignal ? given : undefined;
    this.fallback = hasFallback ? (error) => this.fallBack(error) : undefined;
    this.pace =
      pacer && ((waiter) => pacer.take(plan.paceKeys(self, args), plan.paceCosts(self, args), waiter));
    this.watchResponse =
      responseAt === undefined
        ? undefined
        : (onBegun) => watchResponse(args[responseAt] as HttpResponse, onBegun);
  }

  run(attempt: RunningAttempt): unknown {
    const { original, signalAt } = this.plan;
    if (signalAt === undefined) return original.apply(this.self, this.args);
    // A copy, as the fallback and the next attempt get the caller's own arguments.
    const args = [...this.args];
    args[signalAt] = attempt.signal;
    return original.apply(this.self, args);
  }

  /** Where several decorators have a fallback, each answers for its own. */
  private fallBack(error: unknown): unknown {
    const { self, args } = this;
    const { breaker, paces } = this.plan.settings;
    const refusedBy = error instanceof PaceExceededException ? error.policy : undefined;
    const candidates = [...paces.filter(({ name }) => name === refusedBy), breaker, ...paces];
    const fallback = candidates.find((options) => options?.fallback)!.fallback!;
    const method = typeof fallback === 'string' ? (self as Record<string, Method>)[fallback] : fallback;
    return method.call(self, error, ...args);
  }
}
