import { onAbort } from '../../time/abort.js';

/** A proxy for each caller's signal, so that no listener is left on the signal itself. */
const relays = new WeakMap<AbortSignal, AbortSignal>();
/** Keeps a follower's controller, and its source, for as long as its signal is held. */
const kept = new WeakMap<AbortSignal, object>();
const collected = new FinalizationRegistry<() => void>((stopListening) => stopListening());

/**
 * Aborts `controller` with `source`, for as long as anyone holds its signal. An `AbortSignal.any` for each call
 * would do that too, but Node 20 never frees one that has a listener, and a long-lived source grows with each.
 */
export function followSignal(source: AbortSignal, controller: AbortController): void {
  if (source.aborted) return controller.abort(source.reason);
  const relay = relays.get(source) ?? AbortSignal.any([source]);
  relays.set(source, relay);
  kept.set(controller.signal, { controller, source });
  const follower = new WeakRef(controller);
  const stopListening = onAbort(relay, () => follower.deref()?.abort(relay.reason));
  collected.register(controller, stopListening);
}
