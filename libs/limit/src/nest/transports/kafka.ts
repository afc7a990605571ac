import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Brokered } from './broker.js';

/** kafkajs's consumer. */
interface Consumer {
  disconnect(): Promise<void>;
  seek(position: { topic: string; partition: number; offset: string }): void;
}

export interface KafkaContext {
  getMessage(): { readonly offset: string; readonly headers?: Record<string, unknown> };
  getTopic(): string;
  getPartition(): number;
  getConsumer(): Consumer;
  getHeartbeat(): () => Promise<void>;
}

/** kafkajs sends a heartbeat only when its own interval has passed, however often it is asked. */
const HEARTBEAT_MS = 1000;

export const isKafkaContext = (context: unknown): context is KafkaContext =>
  typeof (context as Partial<KafkaContext> | undefined)?.getHeartbeat === 'function';

export function isKafkaRequest(kafka: KafkaContext): boolean {
  const { headers } = kafka.getMessage();
  return Boolean(headers?.kafka_correlationId && headers.kafka_replyTopic);
}

const messages = new WeakMap<KafkaContext, KafkaMessage>();

/** kafkajs commits an event's offset unless its handling fails, and an app's filter may swallow any error. */
export async function aroundKafkaEvent(
  kafka: KafkaContext,
  handle: () => Promise<unknown>,
): Promise<unknown> {
  const [handled] = await Promise.allSettled([handle()]);
  const failure = handled.status === 'rejected' ? handled : undefined;
  messages.get(kafka)?.conclude(failure !== undefined);
  if (failure) throw failure.reason;
  return undefined;
}

/** An event holds up its partition while it is held, so no offset is committed past it. */
export class KafkaMessage implements Brokered {
  isKept = true;
  private readonly recalls = new Set<() => void>();
  private isHandedBack = false;
  /** kafkajs rejoins its group in good order if it gets its own error back. */
  private heartbeatError: unknown;

  static of(kafka: KafkaContext, clock: Clock): KafkaMessage {
    if (!messages.has(kafka)) messages.set(kafka, new KafkaMessage(kafka, clock));
    return messages.get(kafka)!;
  }

  private constructor(
    private readonly kafka: KafkaContext,
    private readonly clock: Clock,
  ) {}

  watch(recall: () => void): () => void {
    const { kafka, clock, recalls } = this;
    const onDisconnect = disconnectListenersOf(kafka.getConsumer());
    let timer: Timer | undefined;
    const beatLater = (): void => {
      if (recalls.has(recall) && this.isKept) timer = clock.setTimer(clock.now() + HEARTBEAT_MS, beat);
    };
    const beat = (): void =>
      void kafka
        .getHeartbeat()()
        .then(beatLater, (error) => {
          this.heartbeatError = error;
          recall();
        });
    recalls.add(recall);
    onDisconnect.add(recall);
    beatLater();
    return () => {
      recalls.delete(recall);
      onDisconnect.delete(recall);
      clock.clearTimer(timer);
    };
  }

  handBack(): void {
    this.isHandedBack = true;
  }

  discard(isEvent: boolean): void {
    if (!isEvent) return;
    const { kafka } = this;
    const offset = String(BigInt(kafka.getMessage().offset) + 1n);
    kafka.getConsumer().seek({ topic: kafka.getTopic(), partition: kafka.getPartition(), offset });
  }

  /** Nest is done with the event. An interceptor of the app, such as a timeout, may have given up on it while it is held. */
  conclude(hasFailed: boolean): void {
    if (this.isHandedBack) {
      throw (
        this.heartbeatError ?? new Error("The event was held, and is left to its partition's next consumer")
      );
    }
    if (hasFailed) for (const recall of this.recalls) recall();
    else this.isKept = false;
  }
}

const listenersByConsumer = new WeakMap<Consumer, Set<() => void>>();

/** A microservice's `close()` disconnects before any shutdown hook, and kafkajs then waits for the event with no notice. */
function disconnectListenersOf(consumer: Consumer): Pick<Set<() => void>, 'add' | 'delete'> {
  const known = listenersByConsumer.get(consumer);
  if (known) return known;
  const listeners = new Set<() => void>();
  const disconnect = consumer.disconnect.bind(consumer);
  consumer.disconnect = () => {
    for (const listener of listeners) listener();
    return disconnect();
  };
  listenersByConsumer.set(consumer, listeners);
  return listeners;
}
