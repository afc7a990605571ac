// An event's sender awaits no answer, so an event that is refused is held in the process and decided again.
import { type ExecutionContext, HttpException, type Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { serialize } from 'node:v8';
import { Observable, type Subscriber } from 'rxjs';
import { passInOrder } from '../../backlog/stay.js';
import { type IncomingEvent, Passage, type PolicyKey, type Step } from '../../backlog/step.js';
import { LimitException } from '../../exceptions.js';
import type { Runtime } from '../../runtime.js';
import { labelOf, membersOf } from '../discovery.js';
import { hookServers, microservices, stopCountingAsUnfinished } from '../internals/microservices.js';
import { refuse } from './index.js';
import { custodyOf, type MessageSource } from './rpc.js';

/** Stands for a payload that cannot be measured, such as one that holds a function. */
const UNKNOWN_BYTES = 16_384;

/** By their arguments, which the guards and the interceptors of one handler share. */
const passages = new WeakMap<unknown[], Passage>();

/** A provider, as a hybrid app's microservices may be started before any lifecycle hook. */
export const SERVER_HOOKS: Provider = {
  provide: Symbol('server hooks'),
  inject: [ModulesContainer],
  async useFactory(modules: ModulesContainer) {
    if (membersOf(modules).some(({ kind }) => kind === 'microservice')) await hookServers();
  },
};

function eventOf(context: ExecutionContext, { clock }: Runtime): IncomingEvent {
  const [data, source] = context.getArgs<[unknown, MessageSource]>();
  return {
    data,
    custody: custodyOf(context, clock),
    handler: () => labelOf(context.getClass(), context.getHandler()),
    onHeld: () => stopCountingAsUnfinished(source),
    bytes() {
      try {
        return serialize([data, source?.getMetadata?.()]).length;
      } catch {
        return UNKNOWN_BYTES;
      }
    },
  };
}

/** Resolves once the step has admitted the event, and the earlier ones of its keys. Otherwise it rejects with the error for Nest. */
export async function passEvent(context: ExecutionContext, runtime: Runtime, step: Step): Promise<void> {
  const args = context.getArgs();
  if (!passages.has(args)) passages.set(args, new Passage(eventOf(context, runtime)));
  const passage = passages.get(args)!;
  const ending = await passInOrder(runtime.backlog, passage, step).catch((error) => {
    if (!(error instanceof LimitException)) throw error;
    return refuse({ exception: error, context, runtime });
  });
  if (ending === 'passed') return;
  if (ending === 'recalled') passage.event.custody!.handBack();
  throw await quietError(ending === 'recalled' ? 'The event is left to its broker' : 'The event is dropped');
}

/** One that Nest does not log: its `IntrinsicException` or, in Nest 10, which has none, an `RpcException`. */
async function quietError(message: string): Promise<Error> {
  const Intrinsic: new (message: string) => Error = Object.getPrototypeOf(HttpException);
  return Intrinsic.name === 'Error'
    ? new (await microservices()).RpcException(message)
    : new Intrinsic(message);
}

/**
 * Makes a protected call of an event's handler, and makes it again for as long as it is refused before it has called
 * `onStart`. An interceptor of the app may stop listening meanwhile, but the event is still wanted.
 */
export function callWhenAdmitted<T>(
  context: ExecutionContext,
  runtime: Runtime,
  keys: readonly PolicyKey[],
  call: (onStart: () => void) => Observable<T>,
): Observable<T> {
  return new Observable((client) => {
    const decide = () => untilStarted(call, client, () => keys.forEach((key) => runtime.backlog.wake(key)));
    passEvent(context, runtime, { keys, decide }).catch((error) => client.error(error));
  });
}

/** Throws, or rejects with, a refusal. Gives a promise only if the call neither starts nor is refused at once. */
function untilStarted<T>(
  call: (onStart: () => void) => Observable<T>,
  client: Subscriber<T>,
  onEnd: () => void,
): Promise<void> | undefined {
  let outcome: 'started' | LimitException | undefined;
  let notify: (() => void) | undefined;
  const settle = (known: 'started' | LimitException): void => {
    outcome ??= known;
    notify?.();
  };
  const end = (tell: () => void): void => {
    settle('started');
    onEnd();
    tell();
  };
  const subscription = call(() => settle('started')).subscribe({
    next: (value) => client.next(value),
    error: (error) =>
      !outcome && error instanceof LimitException ? settle(error) : end(() => client.error(error)),
    complete: () => end(() => client.complete()),
  });
  const conclude = (): undefined => {
    if (outcome !== 'started') throw outcome;
    if (!client.closed) client.add(subscription);
  };
  return outcome ? conclude() : new Promise<void>((resolve) => (notify = resolve)).then(conclude);
}
