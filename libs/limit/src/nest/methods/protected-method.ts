import type { ExecutionContext } from '@nestjs/common';
import { from, lastValueFrom, type Observable, type ObservableInput } from 'rxjs';
import { limitKey, type PolicyKey } from '../../backlog/step.js';
import type { BreakerCore } from '../../breakers/breaker-core.js';
import { protect } from '../../breakers/call/protect.js';
import { type CallPolicy, policyOf, type RunningAttempt, type Work } from '../../breakers/call/work.js';
import { readCircuitKey } from '../../breakers/circuit/circuit-key.js';
import { isSignal, readDeadline } from '../../breakers/execute-options.js';
import type { Verdict } from '../../breakers/failures/verdict.js';
import { canRepeatWith, sealSpentStreams, streamsIn } from '../../breakers/retry/stream-arguments.js';
import { Results } from '../../breakers/wrappers/results.js';
import { PaceExceededException } from '../../exceptions.js';
import type { Pacer } from '../../limits/pacer.js';
import { oweBill } from '../bill.js';
import { kindOf } from '../discovery.js';
import { bindLast } from '../internals/metadata.js';
import { callWhenAdmitted } from '../transports/events.js';
import type { HttpResponse } from '../transports/http-response.js';
import { isEvent } from '../transports/rpc.js';
import { takeArrival } from './arrival.js';
import type { MethodSettings } from './check-method.js';
import { verdictOnClient } from './client-faults.js';
import { bodyInterceptor, HandlerResponse, offerBody } from './handler-response.js';
import type { Method, MethodSpec } from './method-spec.js';

/** On a breaker of its own these are the breaker's, so that an environment or an override can change them. */
const LEFT_TO_BREAKER = { timeout: undefined, isFailure: undefined, isFailureResult: undefined };

/** Gives a key or a cost for each of the method's limits. */
type PerLimit = (self: object, args: unknown[]) => readonly unknown[];

function perLimit(fields: unknown[]): PerLimit {
  if (fields.every((field) => typeof field !== 'function')) return () => fields;
  return (self, args) =>
    fields.map((field) => (typeof field === 'function' ? field.apply(self, args) : field));
}

/** A decorated method, tied to the breaker and the limits of one app. All that its calls share is worked out once. */
export class ProtectedMethod {
  readonly signalAt: number | undefined = this.spec.signals.at(0);
  readonly hasFallback = [this.settings.breaker, ...this.settings.paces].some((options) => options?.fallback);
  readonly paceKeys: PerLimit = perLimit(this.settings.paces.map(({ key = 'global' }) => key));
  readonly paceCosts: PerLimit = perLimit(this.settings.paces.map(({ cost = 1 }) => cost));
  /** Whether it is a route's handler with slots, which a file that it returns must keep until it is sent. */
  readonly holdsForBody: boolean;
  readonly policy: CallPolicy;

  constructor(
    readonly spec: MethodSpec,
    readonly settings: MethodSettings,
    private readonly breaker: BreakerCore,
    readonly pacer: Pacer | undefined,
  ) {
    const handler = Reflect.get(spec.prototype, spec.key);
    const hasSlots = pacer !== undefined || breaker.settings.maxConcurrent !== Infinity;
    this.holdsForBody = hasSlots && settings.kind !== 'async-iterable' && kindOf(handler) === 'route';
    if (this.holdsForBody) bindLast('interceptors', bodyInterceptor, handler);
    this.policy = policyOf({
      ...settings.breaker,
      ...(settings.breakerName === undefined && LEFT_TO_BREAKER),
      ...(breaker.passive ? { defaultTimeoutMs: 0 } : { isHandler: kindOf(handler) !== undefined }),
      // A handler that writes its own response is a stream, whatever it returns.
      kind: settings.responseAt === undefined ? settings.kind : 'observable',
      results: new Results(),
    });
  }

  call(self: object, args: unknown[]): unknown {
    const { policy } = this;
    const request = takeArrival(self, this.spec.key);
    if (request && isEvent(request)) return this.callForEvent(request, self, args);
    const onStart = request && (() => oweBill(request));
    const answer = protect(this.breaker, policy, new Invocation(this, self, args, onStart));
    if (policy.kind === this.settings.kind) return answer;
    return lastValueFrom(answer as Observable<unknown>, { defaultValue: undefined });
  }

  /** An event that is refused before the method's body has begun is held, unless a fallback answers. */
  private callForEvent(event: ExecutionContext, self: object, args: unknown[]): unknown {
    const { breaker, policy, settings } = this;
    const keys: PolicyKey[] = this.paceKeys(self, args).map((key, i) =>
      limitKey(settings.paces[i].name, String(key)),
    );
    keys.push({ kind: 'breaker', policy: breaker.name, key: new Invocation(this, self, args).key });
    // Its `@Deadline` counts from the body's start.
    const resume = breaker.runtime.requests.current()?.pause();
    const answer = callWhenAdmitted(event, breaker.runtime, keys, (onStart) => {
      const work = new Invocation(this, self, args, () => {
        resume?.();
        onStart();
      });
      return from(protect(breaker, policy, work) as ObservableInput<unknown>);
    });
    return settings.kind === 'promise' ? lastValueFrom(answer) : answer;
  }
}

/** One call of a method, with its `this` and its arguments. */
class Invocation implements Work {
  readonly signal: Work['signal'];
  readonly fallback: Work['fallback'];
  readonly pace: Work['pace'];
  private readonly response: HandlerResponse | undefined;
  private hasRun = false;
  private streams: ReturnType<typeof streamsIn> | undefined = undefined;

  constructor(
    private readonly method: ProtectedMethod,
    private readonly self: object,
    private readonly args: unknown[],
    private readonly onStart?: () => void,
  ) {
    const { signalAt, hasFallback, pacer } = method;
    const { responseAt } = method.settings;
    const given = signalAt === undefined ? undefined : args[signalAt];
    this.signal = isSignal(given) ? given : undefined;
    this.fallback = hasFallback ? this.fallBack.bind(this) : undefined;
    this.pace = pacer && this.takePace.bind(this);
    this.response =
      responseAt === undefined ? undefined : new HandlerResponse(args[responseAt] as HttpResponse);
  }

  get key(): string | undefined {
    const key = this.method.settings.breaker?.key;
    return key && readCircuitKey(key.apply(this.self, this.args));
  }

  get deadlineMs(): number | undefined {
    const deadline = this.method.settings.breaker?.deadline;
    return typeof deadline === 'function'
      ? readDeadline(deadline, this.self, this.args)
      : deadline || undefined;
  }

  get resultKey(): unknown {
    return this.method.settings.breaker!.resultKey!.apply(this.self, this.args);
  }

  run(attempt: RunningAttempt): unknown {
    const { policy, settings, holdsForBody } = this.method;
    this.onStart?.();
    if (policy.retry || policy.hedge)
      this.streams ??= streamsIn(this.args.filter((_, i) => i !== settings.responseAt));
    this.hasRun = true;
    if (this.response) return this.response.watch(this.apply.bind(this, attempt), attempt);
    return holdsForBody ? offerBody(this.apply(attempt), attempt) : this.apply(attempt);
  }

  canRepeat(mayOverlap: boolean): boolean {
    return this.canFallBack() && canRepeatWith(this.streams ?? [], mayOverlap);
  }

  canFallBack(): boolean {
    return !this.response?.hasBegun;
  }

  isUnstoppable(): boolean {
    return this.method.settings.kind === 'promise';
  }

  verdictOn(error: unknown): Verdict | undefined {
    // The work never gets the caller's own signal, and a merged call outlives it.
    const args = this.args.filter((arg) => arg !== this.signal);
    return this.response?.verdictOn(error) ?? verdictOnClient(args, error);
  }

  private apply(attempt: RunningAttempt): unknown {
    const { spec, signalAt } = this.method;
    if (signalAt === undefined) return spec.original!.apply(this.self, this.args);
    // A copy, as the fallback and the next attempt get the caller's own arguments.
    const args = [...this.args];
    args[signalAt] = attempt.signal;
    return spec.original!.apply(this.self, args);
  }

  private takePace(waiter: Parameters<Pacer['take']>[2]): ReturnType<Pacer['take']> {
    const { method, self, args } = this;
    return method.pacer!.take(method.paceKeys(self, args), method.paceCosts(self, args), waiter);
  }

  /** Where several decorators have a fallback, each answers for its own. */
  private fallBack(error: unknown): unknown {
    const { self } = this;
    const args = this.hasRun ? sealSpentStreams(this.args, error) : this.args;
    this.onStart?.();
    const { breaker, paces } = this.method.settings;
    const refusedBy = error instanceof PaceExceededException ? error.policy : undefined;
    const candidates = [...paces.filter(({ name }) => name === refusedBy), breaker, ...paces];
    const fallback = candidates.find((options) => options?.fallback)!.fallback!;
    const method = typeof fallback === 'string' ? (self as Record<string, Method>)[fallback] : fallback;
    return method.call(self, error, ...args);
  }
}
