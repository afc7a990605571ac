import { show } from '../../log.js';
import { patternExtrasOf } from '../internals/metadata.js';
import { type Channel, type Delivery, noAckOf, Settlements } from './rabbitmq-channel.js';
import type { Refusal } from './transport.js';

export interface RmqContext {
  getMessage(): Delivery;
  getChannelRef(): Channel;
}

/** Well within the broker's `consumer_timeout`, after which it closes a channel with an unsettled delivery. */
const LONGEST_HOLD_MS = 600_000;

const UNKNOWN_SETTINGS =
  'are dropped, or block the consumer if the server has noAck: false. This version of Nest does not show that ' +
  "setting, so repeat it on the handler to have events requeued, as in @EventPattern('name', { noAck: false })";

export const isRmqContext = (context: unknown): context is RmqContext =>
  typeof (context as Partial<RmqContext> | undefined)?.getChannelRef === 'function';

/**
 * Settles a refused delivery in its handler's place, as it would otherwise use up `prefetchCount` for good.
 * An event is requeued after `delayMs`.
 */
export function settleDelivery(rmq: RmqContext, refusal: Refusal, isEvent: boolean, delayMs: number): void {
  const { exception, context, runtime } = refusal;
  const [delivery, channel] = [rmq.getMessage(), rmq.getChannelRef()];
  const warn = (consequence: string): void =>
    runtime.warnings.once(`RabbitMQ messages that ${show(exception.policy)} refuses ${consequence}`);
  const settle = (afterMs: number, send: () => void): void =>
    // If the channel or the app closes first, the broker requeues the delivery by itself.
    void runtime.waits
      .sleep(exception.policy, afterMs, undefined)
      .then(send)
      .catch(() => {});

  const noAck = noAckOf(channel) ?? patternExtrasOf(context.getHandler())?.noAck;
  if (noAck === undefined) return warn(UNKNOWN_SETTINGS);
  if (noAck) {
    if (isEvent) warn('are dropped. Set noAck: false on the server to have them requeued');
    return;
  }

  const settlements = Settlements.of(channel);
  settlements.noteRefusal(delivery);
  if (!isEvent) {
    // A request is answered with the refusal, and its sender decides whether to repeat it.
    settle(0, () => channel.ack(delivery));
  } else if (settlements.has(delivery)) {
    warn('are dropped if the app has acknowledged them already');
  } else if (delayMs === Infinity) {
    warn('for good, as they cost more than it ever allows, are rejected without requeueing');
    settle(0, () => channel.nack(delivery, false, false));
  } else {
    settle(Math.min(delayMs, LONGEST_HOLD_MS), () => channel.nack(delivery, false, true));
  }
}
