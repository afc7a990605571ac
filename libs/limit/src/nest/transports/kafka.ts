import type { KafkaContext } from '@nestjs/microservices';
import type { Custody } from '../../backlog/step.js';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';

/** kafkajs sends a heartbeat only when its own interval has passed, however often it is asked. */
const HEARTBEAT_MS = 1000;

const custodies = new WeakMap<KafkaContext, KafkaCustody>();
const recallsByConsumer = new WeakMap<object, Set<() => void>>();

export const isKafkaContext = (context: unknown): context is KafkaContext =>
  typeof (context as Partial<KafkaContext> | undefined)?.getHeartbeat === 'function';

export function isKafkaRequest(kafka: KafkaContext): boolean {
  const { headers } = kafka.getMessage();
  return Boolean(headers?.kafka_correlationId && headers.kafka_replyTopic);
}

export function kafkaCustodyOf(kafka: KafkaContext, clock: Clock): Custody {
  if (!custodies.has(kafka)) custodies.set(kafka, new KafkaCustody(kafka, clock));
  return custodies.get(kafka)!;
}

/** kafkajs commits an event's offset unless its handling fails, and an app's filter may swallow any error. */
export async function aroundKafkaEvent(kafka: KafkaContext, handle: () => Promise<unknown>): Promise<void> {
  const [handled] = await Promise.allSettled([handle()]);
  custodies.get(kafka)?.conclude(handled.status === 'rejected');
  if (handled.status === 'rejected') throw handled.reason;
}

/** An event holds up its partition while it is held, so no offset is committed past it. */
class KafkaCustody implements Custody {
  private state: 'kept' | 'handed back' | 'committed' = 'kept';
  private readonly recalls = new Set<() => void>();
  /** kafkajs rejoins its group in good order if it gets its own error back. */
  private heartbeatError: unknown;

  constructor(
    private readonly kafka: KafkaContext,
    private readonly clock: Clock,
  ) {}

  isKept(): boolean {
    return this.state !== 'committed';
  }

  watch(recall: () => void): () => void {
    const { kafka, clock, recalls } = this;
    const heartbeat = kafka.getHeartbeat();
    const onDisconnect = recallsOnDisconnect(kafka.getConsumer());
    let timer: Timer | undefined;
    const fail = (error: unknown): void => {
      this.heartbeatError = error;
      recall();
    };
    const beatLater = (): void => {
      if (!recalls.has(recall) || !this.isKept()) return;
      timer = clock.setTimer(clock.now() + HEARTBEAT_MS, () => void heartbeat().then(beatLater, fail));
    };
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
    this.state = 'handed back';
  }

  discard(isEvent: boolean): void {
    if (!isEvent) return;
    const { kafka } = this;
    const offset = String(BigInt(kafka.getMessage().offset) + 1n);
    kafka.getConsumer().seek({ topic: kafka.getTopic(), partition: kafka.getPartition(), offset });
  }

  /** Nest is done with the event. An interceptor of the app, such as a timeout, may have given up on it while it is held. */
  conclude(hasFailed: boolean): void {
    if (this.state === 'handed back')
      throw (
        this.heartbeatError ?? new Error("The event was held, and is left to its partition's next consumer")
      );
    if (hasFailed) for (const recall of this.recalls) recall();
    else this.state = 'committed';
  }
}

/** A microservice's `close()` disconnects before any shutdown hook, and kafkajs then waits for the event with no notice. */
function recallsOnDisconnect(consumer: { disconnect(): Promise<void> }): Set<() => void> {
  const known = recallsByConsumer.get(consumer);
  if (known) return known;
  const recalls = new Set<() => void>();
  const disconnect = consumer.disconnect.bind(consumer);
  consumer.disconnect = () => {
    for (const recall of recalls) recall();
    return disconnect();
  };
  recallsByConsumer.set(consumer, recalls);
  return recalls;
}
