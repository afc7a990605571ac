import { show } from '../../log.js';
import type { Refusal } from './transport.js';

interface Delivery {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly replyTo?: string };
}

/** amqplib's channel. */
interface Channel {
  readonly connection: object;
  ack(delivery: Delivery, allUpTo?: boolean): void;
  nack(delivery: Delivery, allUpTo?: boolean, requeue?: boolean): void;
  reject(delivery: Delivery, requeue?: boolean): void;
}

export interface RmqContext {
  getMessage(): Delivery;
  getChannelRef(): Channel;
}

/** Nest's `ServerRMQ`, whose `server` is amqp-connection-manager's. */
interface RmqServer {
  readonly noAck?: boolean;
  readonly server?: { readonly connection?: { readonly connection?: object } };
}

/** Well within the broker's `consumer_timeout`, after which it closes a channel with an unsettled delivery. */
const LONGEST_HOLD_MS = 600_000;

export const isRmqContext = (context: unknown): context is RmqContext =>
  typeof (context as Partial<RmqContext> | undefined)?.getChannelRef === 'function';

/**
 * Settles a refused delivery in its handler's place, as it would otherwise use up `prefetchCount` for good.
 * An event is requeued after `delayMs`.
 */
export function settleDelivery(rmq: RmqContext, refusal: Refusal, isEvent: boolean, delayMs: number): void {
  const { exception, runtime } = refusal;
  const [delivery, channel] = [rmq.getMessage(), rmq.getChannelRef()];
  const warn = (consequence: string): void =>
    runtime.warnings.once(`RabbitMQ messages that ${show(exception.policy)} refuses ${consequence}`);

  const noAck = noAckOf(channel, refusal);
  if (noAck === undefined) {
    return warn(
      'are dropped, or block the consumer if the server has noAck: false. This version of Nest does not show that ' +
        "setting, so repeat it on the handler to have events requeued, as in @EventPattern('name', { noAck: false })",
    );
  }
  if (noAck)
    return isEvent ? warn('are dropped. Set noAck: false on the server to have them requeued') : undefined;

  settleOnlyOnce(channel);
  const settle = (send: () => void, afterMs: number): void =>
    // If the channel or the app closes first, the broker requeues the delivery by itself.
    void runtime.waits
      .sleep(exception.policy, afterMs, undefined)
      .then(send)
      .catch(() => {});
  // A request is answered with the refusal, and its sender decides whether to repeat it.
  if (!isEvent) return settle(() => channel.ack(delivery), 0);
  if (delayMs < Infinity)
    return settle(() => channel.nack(delivery, false, true), Math.min(delayMs, LONGEST_HOLD_MS));
  warn('for good, as they cost more than it ever allows, are rejected without requeueing');
  settle(() => channel.nack(delivery, false, false), 0);
}

function noAckOf(channel: Channel, { context, runtime }: Refusal): boolean | undefined {
  const owner = (runtime.microservices as RmqServer[]).find(
    ({ server }) => server?.connection?.connection === channel.connection,
  );
  if (owner) return Boolean(owner.noAck);
  return Reflect.getMetadata('microservices:pattern_extras', context.getHandler())?.noAck;
}

const watched = new WeakSet<Channel>();

/** An app's exception filter may settle a refused delivery too, and the broker closes a channel that does it twice. */
function settleOnlyOnce(channel: Channel): void {
  if (watched.has(channel)) return;
  watched.add(channel);
  const settled = new WeakSet<Delivery>();
  let settledUpTo = 0;
  for (const name of ['ack', 'nack', 'reject'] as const) {
    const send: (delivery: Delivery, ...flags: (boolean | undefined)[]) => void = channel[name].bind(channel);
    channel[name] = (delivery: Delivery, ...flags: (boolean | undefined)[]): void => {
      const { deliveryTag } = delivery.fields;
      if (settled.has(delivery) || deliveryTag <= settledUpTo) return;
      send(delivery, ...flags);
      settled.add(delivery);
      if (name !== 'reject' && flags[0]) settledUpTo = deliveryTag;
    };
  }
}
