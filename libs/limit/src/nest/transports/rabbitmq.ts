import { setImmediate } from 'node:timers';
import { log, show } from '../../log.js';
import type { Clock } from '../../time/clock.js';
import type { Brokered } from './broker.js';
import { type Channel, type Delivery, WatchedChannel } from './rabbitmq-channel.js';

export interface RmqContext {
  getMessage(): Delivery;
  getChannelRef(): Channel;
}

/** The broker's defaults: for `consumer_timeout`, and from RabbitMQ 4 for a quorum queue's `delivery-limit`. */
const [CONSUMER_TIMEOUT_MS, DELIVERY_LIMIT] = [30 * 60_000, 20];
/** The rest of the timeout is the handler's. */
const HOLD_SHARE = 2 / 3;

export const isRmqContext = (context: unknown): context is RmqContext =>
  typeof (context as Partial<RmqContext> | undefined)?.getChannelRef === 'function';

/**
 * A delivery that must be acknowledged. It stays unacknowledged while it is held, and is requeued only when the
 * broker would soon close the channel over it, as a quorum queue deletes a message that it has delivered too often.
 */
export class RmqMessage implements Brokered {
  private readonly longestHoldMs: number;
  private readonly arrivedAt: number;

  /** Gives nothing under `noAck: true`, where the broker has forgotten the message. */
  static of(rmq: RmqContext, clock: Clock): RmqMessage | undefined {
    const watched = WatchedChannel.of(rmq.getChannelRef());
    return watched && new RmqMessage(rmq.getMessage(), watched, clock);
  }

  private constructor(
    private readonly delivery: Delivery,
    private readonly watched: WatchedChannel,
    private readonly clock: Clock,
  ) {
    this.longestHoldMs =
      HOLD_SHARE * Number(watched.queueArguments['x-consumer-timeout'] ?? CONSUMER_TIMEOUT_MS);
    this.arrivedAt = clock.now();
  }

  get isKept(): boolean {
    return !this.watched.isSettled(this.delivery);
  }

  watch(recall: () => void): () => void {
    const { watched, clock } = this;
    watched.adopt(this.delivery);
    watched.recalls.add(recall);
    // All of the channel's go back together, or this one would come again behind the others of its key.
    const timer = clock.setTimer(
      this.arrivedAt + this.longestHoldMs,
      () => this.isKept && watched.recallAll(),
    );
    return () => {
      watched.recalls.delete(recall);
      clock.clearTimer(timer);
    };
  }

  expect(policy: string, waitMs: number): void {
    const { queueArguments, endangered } = this.watched;
    // Only a quorum queue sends this header, and only once it has had the message back.
    const returns = this.delivery.properties.headers?.['x-delivery-count'];
    const limit = Number(queueArguments['x-delivery-limit'] ?? DELIVERY_LIMIT);
    if ((returns === undefined && !this.watched.mayBeQuorum) || limit < 0 || endangered.has(policy)) return;
    // An event also waits behind others, for a time that nobody knows.
    if (Number(returns ?? 0) + waitMs / this.longestHoldMs < limit && Number(returns ?? 0) < limit / 2)
      return;
    endangered.add(policy);
    log.error(
      `RabbitMQ events may wait for ${show(policy)} for longer than a quorum queue's delivery limit of ${limit} allows, ` +
        `as each is requeued every ${Math.ceil(this.longestHoldMs / 60_000)} min. The broker then deletes them: ` +
        'give the queue a dead-letter exchange, or raise its x-delivery-limit',
    );
  }

  handBack(): void {
    this.settle((channel) => channel.nack(this.delivery, false, true));
  }

  /** A request is answered with the refusal, and its sender decides whether to repeat it. The app's filter goes first. */
  discard(isEvent: boolean): void {
    const { delivery } = this;
    this.watched.adopt(delivery);
    setImmediate(() =>
      this.settle((channel) => (isEvent ? channel.nack(delivery, false, false) : channel.ack(delivery))),
    );
  }

  private settle(send: (channel: Channel) => void): void {
    try {
      send(this.watched.channel);
    } catch {
      // The channel has closed, so the broker requeues the delivery by itself.
    }
  }
}
