import type { RmqServer } from '../internals/rpc-servers.js';

export interface Delivery {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly headers?: Record<string, unknown> };
}

/** amqplib's channel. */
export interface Channel {
  ack(delivery: Delivery, allUpTo?: boolean): void;
  nack(delivery: Delivery, allUpTo?: boolean, requeue?: boolean): void;
  reject(delivery: Delivery, requeue?: boolean): void;
  ackAll(): void;
  nackAll(requeue?: boolean): void;
  once(event: 'close', listener: () => void): void;
}

const watchedChannels = new WeakMap<Channel, WatchedChannel>();

/**
 * A channel whose deliveries must be settled, and which of them have been. The app may settle one that the library has
 * adopted, from an interceptor or a filter, and the broker closes a channel that does it twice. So only the first is heard.
 */
export class WatchedChannel {
  /** One for each delivery that is held. */
  readonly recalls = new Set<() => void>();
  /** The limits and breakers whose waits have been reported as too long. */
  readonly endangered = new Set<string>();
  readonly queueArguments: Record<string, unknown>;
  readonly mayBeQuorum: boolean;
  private readonly settled = new WeakSet<Delivery>();
  private readonly adopted = new WeakSet<Delivery>();
  private settledUpTo = 0;
  private adoptedUpTo = 0;

  /** Call it before a delivery is handled. */
  static watch(this: void, server: RmqServer, channel: Channel): void {
    if (server.noAck || watchedChannels.has(channel)) return;
    watchedChannels.set(channel, new WatchedChannel(channel, server));
  }

  static of(channel: Channel): WatchedChannel | undefined {
    return watchedChannels.get(channel);
  }

  private constructor(
    readonly channel: Channel,
    { queueOptions, options }: RmqServer,
  ) {
    this.queueArguments = queueOptions?.arguments ?? {};
    const type = this.queueArguments['x-queue-type'];
    this.mayBeQuorum =
      type === undefined ? Boolean(options?.noAssert ?? queueOptions?.noAssert) : type === 'quorum';
    channel.once('close', () => this.recallAll());

    for (const name of ['ack', 'nack', 'reject'] as const) {
      const send: (delivery: Delivery, ...flags: (boolean | undefined)[]) => void =
        channel[name].bind(channel);
      channel[name] = (delivery: Delivery, ...flags: (boolean | undefined)[]): void => {
        if (this.adopted.has(delivery) && this.isSettled(delivery)) return;
        this.settled.add(delivery);
        send(delivery, ...flags);
        if (name !== 'reject' && flags[0]) this.settleUpTo(delivery.fields.deliveryTag);
      };
    }
    for (const name of ['ackAll', 'nackAll'] as const) {
      const send: (requeue?: boolean) => void = channel[name].bind(channel);
      channel[name] = (requeue?: boolean): void => {
        send(requeue);
        this.settleUpTo(this.adoptedUpTo);
      };
    }
  }

  isSettled(delivery: Delivery): boolean {
    return this.settled.has(delivery) || delivery.fields.deliveryTag <= this.settledUpTo;
  }

  adopt(delivery: Delivery): void {
    this.adopted.add(delivery);
    this.adoptedUpTo = Math.max(this.adoptedUpTo, delivery.fields.deliveryTag);
  }

  recallAll(): void {
    for (const recall of this.recalls) recall();
  }

  private settleUpTo(deliveryTag: number): void {
    this.settledUpTo = Math.max(this.settledUpTo, deliveryTag);
  }
}
