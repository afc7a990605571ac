import { Observable } from 'rxjs';
import { boundToContext } from '../../context/requests.js';
import type { BreakerCore } from '../breaker-core.js';
import { attemptsOf } from '../retry/attempts.js';
import { Cancellation, Deadline } from '../wrappers/cancellation.js';
import { Fallback } from '../wrappers/fallback.js';
import { LastGood } from '../wrappers/last-good.js';
import { Merged } from '../wrappers/merged.js';
import { Call, type Layer, type Receiver } from './call.js';
import { IteratorCall } from './iterator-call.js';
import { reasonToUnsubscribe, streamOf } from './streams.js';
import { BEGUN, type CallPolicy, type Work } from './work.js';

/** Makes a protected call, and gives what `policy.kind` says. Each subscription to a stream is a call. Never throws. */
export function protect(breaker: BreakerCore, policy: CallPolicy, work: Work): unknown {
  switch (policy.kind) {
    case 'observable':
      return observe(breaker, policy, work, streamOf);
    case 'async-iterable':
      return new IteratorCall((onDemand) => observe(breaker, policy, work, onDemand)).iterate();
    default:
      return new Promise((resolve, reject) =>
        layersOf(new Call(breaker, policy, work)).start(new Settler(resolve, reject)),
      );
  }
}

/** From the inside out. A wrapper that has nothing to do is not made, so a plain call is one `Attempt`. */
function layersOf(call: Call): Layer {
  const { policy, resultKey } = call;
  let layer = resultKey && policy.merge ? new Merged(call) : attemptsOf(call);
  if (call.deadlineAt !== undefined) layer = new Deadline(call, layer);
  if (resultKey && policy.lastGood) layer = new LastGood(call, layer);
  if (call.work.fallback) layer = new Fallback(call, layer);
  return call.signal || call.request ? new Cancellation(call, layer) : layer;
}

class Settler implements Receiver {
  constructor(
    readonly next: (value: unknown) => void,
    readonly error: (error: unknown) => void,
  ) {}

  complete(): void {}
}

function observe(...call: ConstructorParameters<typeof Call>): Observable<unknown> {
  return new Observable((subscriber) => {
    const layer = layersOf(new Call(...call));
    const observer = boundToContext(subscriber);
    subscriber.add(() => layer.leave(reasonToUnsubscribe()));
    if (subscriber.closed) return;
    layer.start({ ...observer, next: (value) => value === BEGUN || observer.next(value) });
  });
}
