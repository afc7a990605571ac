import { setImmediate } from 'node:timers';
import type { Custody } from '../../backlog/step.js';
import { log, show } from '../../log.js';
import type { Clock } from '../../time/clock.js';

/** Nest's `ServerRMQ`. */
export interface RmqServer {
  readonly noAck: boolean;
  readonly options?: { readonly noAssert?: boolean };
  readonly queueOptions?: { readonly noAssert?: boolean; readonly arguments?: Record<string, unknown> };
}

interface Delivery {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly headers?: Record<string, unknown> };
}

type Settle = (delivery: Delivery, ...flags: boolean[]) => void;

/** amqplib's channel. */
export type Channel = Record<'ack' | 'nack' | 'reject', Settle> &
  Record<'ackAll' | 'nackAll', (requeue?: boolean) => void> &
  NodeJS.EventEmitter;

export interface RmqContext {
  getMessage(): Delivery;
  getChannelRef(): Channel;
}

/** The broker's defaults: for `consumer_timeout`, and from RabbitMQ 4 for a quorum queue's `delivery-limit`. */
const [CONSUMER_TIMEOUT_MS, DELIVERY_LIMIT] = [30 * 60_000, 20];
/** The rest of the timeout is the handler's. */
const HOLD_SHARE = 2 / 3;

const channels = new WeakMap<Channel, WatchedChannel>();

/** Call it before a delivery is handled. Under `noAck: true` the broker has forgotten the message. */
export function watchChannel(channel: Channel, server: RmqServer): void {
  if (!server.noAck && !channels.has(channel)) channels.set(channel, new WatchedChannel(channel, server));
}

export const rmqCustodyOf = (rmq: RmqContext, clock: Clock): Custody | undefined =>
  channels.get(rmq.getChannelRef())?.custodyOf(rmq.getMessage(), clock);

/**
 * A channel whose deliveries must be settled. One that is held stays unacknowledged, and is requeued only when the
 * broker would soon close the channel over it, as a quorum queue deletes a message that it has delivered too often.
 */
class WatchedChannel {
  /** One for each delivery that is held. */
  private readonly recalls = new Set<() => void>();
  /** The limits and breakers whose waits have been reported as too long. */
  private readonly endangered = new Set<string>();
  private readonly settled = new WeakSet<Delivery>();
  /** The app may settle one of these too, from an interceptor or a filter, and the broker closes a channel that does it twice. */
  private readonly adopted = new WeakSet<Delivery>();
  private settledUpTo = 0;
  private adoptedUpTo = 0;
  private readonly longestHoldMs: number;
  private readonly deliveryLimit: number;
  private readonly mayBeQuorum: boolean;

  constructor(
    private readonly channel: Channel,
    { queueOptions, options }: RmqServer,
  ) {
    const queue = queueOptions?.arguments ?? {};
    const type = queue['x-queue-type'];
    this.longestHoldMs = HOLD_SHARE * Number(queue['x-consumer-timeout'] ?? CONSUMER_TIMEOUT_MS);
    this.deliveryLimit = Number(queue['x-delivery-limit'] ?? DELIVERY_LIMIT);
    this.mayBeQuorum =
      type === undefined ? Boolean(options?.noAssert ?? queueOptions?.noAssert) : type === 'quorum';
    channel.once('close', () => this.recallAll());

    for (const name of ['ack', 'nack', 'reject'] as const) {
      const send = channel[name].bind(channel);
      channel[name] = (delivery, ...flags) => {
        if (this.adopted.has(delivery) && this.isSettled(delivery)) return;
        this.settled.add(delivery);
        send(delivery, ...flags);
        if (name !== 'reject' && flags[0])
          this.settledUpTo = Math.max(this.settledUpTo, delivery.fields.deliveryTag);
      };
    }
    for (const name of ['ackAll', 'nackAll'] as const) {
      const send = channel[name].bind(channel);
      channel[name] = (requeue) => {
        send(requeue);
        this.settledUpTo = Math.max(this.settledUpTo, this.adoptedUpTo);
      };
    }
  }

  custodyOf(delivery: Delivery, clock: Clock): Custody {
    const { channel, recalls } = this;
    const dueAt = clock.now() + this.longestHoldMs;
    return {
      isKept: () => !this.isSettled(delivery),
      watch: (recall) => {
        this.adopt(delivery);
        recalls.add(recall);
        // All of the channel's go back together, or this one would come again behind the others of its key.
        const timer = clock.setTimer(dueAt, () => this.isSettled(delivery) || this.recallAll());
        return () => {
          recalls.delete(recall);
          clock.clearTimer(timer);
        };
      },
      expect: (policy, waitMs) => this.checkDeliveryLimit(delivery, policy, waitMs),
      handBack: () => unlessClosed(() => channel.nack(delivery, false, true)),
      // A request is answered with the refusal, and its sender decides whether to repeat it. The app's filter goes first.
      discard: (isEvent) => {
        this.adopt(delivery);
        setImmediate(unlessClosed, () =>
          isEvent ? channel.nack(delivery, false, false) : channel.ack(delivery),
        );
      },
    };
  }

  private isSettled(delivery: Delivery): boolean {
    return this.settled.has(delivery) || delivery.fields.deliveryTag <= this.settledUpTo;
  }

  private adopt(delivery: Delivery): void {
    this.adopted.add(delivery);
    this.adoptedUpTo = Math.max(this.adoptedUpTo, delivery.fields.deliveryTag);
  }

  private recallAll(): void {
    for (const recall of this.recalls) recall();
  }

  private checkDeliveryLimit({ properties }: Delivery, policy: string, waitMs: number): void {
    const { deliveryLimit: limit, longestHoldMs, endangered } = this;
    // Only a quorum queue sends this header, and only once it has had the message back.
    const count = properties.headers?.['x-delivery-count'];
    if ((count === undefined && !this.mayBeQuorum) || limit < 0 || endangered.has(policy)) return;
    const returns = Number(count ?? 0);
    // An event also waits behind others, for a time that nobody knows.
    if (returns + waitMs / longestHoldMs < limit && returns < limit / 2) return;
    endangered.add(policy);
    log.error(
      `RabbitMQ events may wait for ${show(policy)} for longer than a quorum queue's delivery limit of ${limit} allows, ` +
        `as each is requeued every ${Math.ceil(longestHoldMs / 60_000)} min. The broker then deletes them: ` +
        'give the queue a dead-letter exchange, or raise its x-delivery-limit',
    );
  }
}

function unlessClosed(settle: () => void): void {
  try {
    settle();
  } catch {
    // The channel has closed, so the broker requeues the delivery by itself.
  }
}
