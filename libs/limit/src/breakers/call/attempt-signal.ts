import { onAbort } from '../../time/abort.js';
import type { Call } from './call.js';

/** The signal of one attempt. Its controller is made only if the work reads it, which may be after the abort. */
export class AttemptSignal {
  private controller: AbortController | undefined;
  private abortion: { reason: unknown } | undefined;

  /** It stays joined with the caller's signal and with the request after the attempt, as a body may still be read. */
  joinedWith({ signal, request }: Pick<Call, 'signal' | 'request'>): AbortSignal {
    if (this.controller) return this.controller.signal;
    const reason = request?.abortReason;
    const controller = (this.controller = new AbortController());
    if (this.abortion) controller.abort(this.abortion.reason);
    else if (signal?.aborted) controller.abort(signal.reason);
    else if (reason) controller.abort(reason);
    else if (signal || request) follow(controller, signal, request);
    return controller.signal;
  }

  abort(reason: unknown): void {
    this.abortion ??= { reason };
    this.controller?.abort(reason);
  }
}

/** A proxy for each caller's signal, so that no listener is left on the signal itself. */
const relays = new WeakMap<AbortSignal, AbortSignal>();
/** Keeps a follower's controller, and its source, for as long as its signal is held. */
const kept = new WeakMap<AbortSignal, object>();
const collected = new FinalizationRegistry<() => void>((stopListening) => stopListening());

/**
 * Aborts `controller` with its sources, for as long as anyone holds its signal. An `AbortSignal.any` for each call
 * would do that too, but Node 20 never frees one that has a listener, and a long-lived source grows with each.
 */
function follow(controller: AbortController, signal?: AbortSignal, request?: Call['request']): void {
  kept.set(controller.signal, { controller, signal });
  const abort = weakly(controller);
  if (request) collected.register(controller, request.onAbort(abort));
  if (signal) collected.register(controller, onRelayedAbort(signal, abort));
}

// Closures of one function share all that any of them holds, so these two stand apart.

function weakly(controller: AbortController): (reason: unknown) => void {
  const follower = new WeakRef(controller);
  return (reason) => follower.deref()?.abort(reason);
}

function onRelayedAbort(signal: AbortSignal, abort: (reason: unknown) => void): () => void {
  const relay = relays.get(signal) ?? AbortSignal.any([signal]);
  relays.set(signal, relay);
  return onAbort(relay, () => abort(relay.reason));
}
