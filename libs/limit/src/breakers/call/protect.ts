import { Observable } from 'rxjs';
import { boundToContext } from '../../context/requests.js';
import type { BreakerCore } from '../breaker-core.js';
import { Cancellation } from '../wrappers/cancellation.js';
import { Deadline } from '../wrappers/deadline.js';
import { Fallback } from '../wrappers/fallback.js';
import { LastGood } from '../wrappers/last-good.js';
import { Merged } from '../wrappers/merged.js';
import { readResultKey } from '../wrappers/sharing.js';
import { IteratorCall } from './iterator-call.js';
import type { Layer, Receiver } from './layer.js';
import { PromiseCall } from './promise-call.js';
import { StreamCall } from './stream-call.js';
import { reasonToUnsubscribe, streamOf } from './streams.js';
import { BEGUN, type CallPolicy, type CallSetup, type Work } from './work.js';

/** Makes a protected call, and gives what `policy.kind` says. Each subscription to a stream is a call. Never throws. */
export function protect(breaker: BreakerCore, policy: CallPolicy, work: Work): unknown {
  switch (policy.kind) {
    case 'observable':
      return observe(breaker, policy, work, streamOf);
    case 'async-iterable':
      return new IteratorCall((onDemand) => observe(breaker, policy, work, onDemand)).iterate();
    default:
      return new Promise((resolve, reject) =>
        layersOf(breaker, policy, work, undefined).start(new Settler(resolve, reject)),
      );
  }
}

/** From the inside out. A wrapper that has nothing to do is not made. */
function layersOf(
  breaker: BreakerCore,
  policy: CallPolicy,
  work: Work,
  streamOf: CallSetup['streamOf'],
): Layer {
  const { clock, requests } = breaker.runtime;
  const { key, signal, deadlineMs = Infinity } = work;
  const call: CallSetup = {
    breaker,
    partition: breaker.circuits.get(key),
    policy,
    work,
    signal,
    request: requests.current(),
    deadlineAt: deadlineMs < Infinity ? clock.now() + deadlineMs : Infinity,
    resultKey: policy.merge || policy.lastGood ? readResultKey(work.resultKey, key, policy.kind) : undefined,
    streamOf,
  };
  const hasResultKey = call.resultKey !== undefined;
  let layer = hasResultKey && policy.merge ? new Merged(call, newCall) : newCall(call);
  if (deadlineMs < Infinity) layer = new Deadline(call, layer);
  if (hasResultKey && policy.lastGood) layer = new LastGood(call, layer);
  if (work.fallback) layer = new Fallback(call, layer);
  return signal || call.request ? new Cancellation(call, layer) : layer;
}

const newCall = (call: CallSetup): Layer => (call.streamOf ? new StreamCall(call) : new PromiseCall(call));

class Settler implements Receiver {
  constructor(
    readonly next: (value: unknown) => void,
    readonly error: (error: unknown) => void,
  ) {}

  complete(): void {}
}

function observe(
  breaker: BreakerCore,
  policy: CallPolicy,
  work: Work,
  streamOf: CallSetup['streamOf'],
): Observable<unknown> {
  return new Observable((subscriber) => {
    const layer = layersOf(breaker, policy, work, streamOf);
    const observer = boundToContext(subscriber);
    subscriber.add(() => layer.leave(reasonToUnsubscribe()));
    if (subscriber.closed) return;
    layer.start({ ...observer, next: (value) => value === BEGUN || observer.next(value) });
  });
}
