export interface Delivery {
  readonly fields: { readonly deliveryTag: number };
  readonly properties: { readonly replyTo?: string };
}

/** amqplib's channel. */
export interface Channel {
  ack(delivery: Delivery, allUpTo?: boolean): void;
  nack(delivery: Delivery, allUpTo?: boolean, requeue?: boolean): void;
  reject(delivery: Delivery, requeue?: boolean): void;
  ackAll(): void;
  nackAll(requeue?: boolean): void;
}

/** Nest's `ServerRMQ`. */
interface RmqServer {
  readonly noAck?: boolean;
  setupChannel(channel: Channel, ...rest: unknown[]): unknown;
}

const noAckByChannel = new WeakMap<Channel, boolean>();
const settlementsByChannel = new WeakMap<Channel, Settlements>();

/** Learns of each channel of a microservice's server, if it is RabbitMQ's, before that gets any delivery. */
export function watchChannels(server: Partial<RmqServer>): void {
  if (!('noAck' in server) || typeof server.setupChannel !== 'function') return;
  const setupChannel = server.setupChannel.bind(server);
  server.setupChannel = (channel, ...rest) => {
    noAckByChannel.set(channel, Boolean(server.noAck));
    if (!server.noAck) Settlements.of(channel);
    return setupChannel(channel, ...rest);
  };
}

/** The `noAck` of a channel's server, unless Nest has not shown that server. */
export const noAckOf = (channel: Channel): boolean | undefined => noAckByChannel.get(channel);

/**
 * Which deliveries of a channel have been acknowledged or rejected. The app may settle a refused one too, from an
 * interceptor or a filter, and the broker closes a channel that does it twice. So only the first to do it is heard.
 */
export class Settlements {
  private readonly settled = new WeakSet<Delivery>();
  private readonly refused = new WeakSet<Delivery>();
  private settledUpTo = 0;
  private refusedUpTo = 0;

  static of(channel: Channel): Settlements {
    let settlements = settlementsByChannel.get(channel);
    if (!settlements) settlementsByChannel.set(channel, (settlements = new Settlements(channel)));
    return settlements;
  }

  private constructor(channel: Channel) {
    for (const name of ['ack', 'nack', 'reject'] as const) {
      const send: (delivery: Delivery, ...flags: (boolean | undefined)[]) => void =
        channel[name].bind(channel);
      channel[name] = (delivery: Delivery, ...flags: (boolean | undefined)[]): void => {
        if (this.refused.has(delivery) && this.has(delivery)) return;
        send(delivery, ...flags);
        this.settled.add(delivery);
        if (name !== 'reject' && flags[0]) this.settleUpTo(delivery.fields.deliveryTag);
      };
    }
    for (const name of ['ackAll', 'nackAll'] as const) {
      const send: (requeue?: boolean) => void = channel[name].bind(channel);
      channel[name] = (requeue?: boolean): void => {
        send(requeue);
        this.settleUpTo(this.refusedUpTo);
      };
    }
  }

  has(delivery: Delivery): boolean {
    return this.settled.has(delivery) || delivery.fields.deliveryTag <= this.settledUpTo;
  }

  noteRefusal(delivery: Delivery): void {
    this.refused.add(delivery);
    this.refusedUpTo = Math.max(this.refusedUpTo, delivery.fields.deliveryTag);
  }

  private settleUpTo(deliveryTag: number): void {
    this.settledUpTo = Math.max(this.settledUpTo, deliveryTag);
  }
}
