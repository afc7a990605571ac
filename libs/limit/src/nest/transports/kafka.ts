import { show } from '../../log.js';
import type { Refusal } from './transport.js';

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

/**
 * Holds a refused event for `delayMs`, and gives whether to decide on it again. An error would have it delivered again
 * too, but kafkajs counts those, and every sixth restarts the consumer and rebalances its group.
 */
export async function holdEvent(kafka: KafkaContext, refusal: Refusal, delayMs: number): Promise<boolean> {
  const { exception, runtime } = refusal;
  if (delayMs === Infinity) {
    skip(kafka, refusal);
    return false;
  }

  const { clock, waits } = runtime;
  const signal = disconnectionOf(kafka.getConsumer());
  const until = clock.now() + delayMs;
  try {
    do {
      await waits.sleep(exception.policy, Math.min(until - clock.now(), HEARTBEAT_MS), signal);
      await kafka.getHeartbeat()();
    } while (clock.now() < until);
    return true;
  } catch {
    // The app is closing or the group is rebalancing. The refusal leaves the offset to the partition's next consumer.
    return false;
  }
}

/** An event that can never pass would block its partition for good. */
function skip(kafka: KafkaContext, { exception, runtime }: Refusal): void {
  runtime.warnings.once(`Kafka events that cost more than ${show(exception.policy)} ever allows are skipped`);
  const offset = String(BigInt(kafka.getMessage().offset) + 1n);
  kafka.getConsumer().seek({ topic: kafka.getTopic(), partition: kafka.getPartition(), offset });
}

const disconnections = new WeakMap<Consumer, AbortSignal>();

/** A microservice's `close()` disconnects before any shutdown hook, and kafkajs then waits for the event with no notice. */
function disconnectionOf(consumer: Consumer): AbortSignal {
  const known = disconnections.get(consumer);
  if (known) return known;
  const controller = new AbortController();
  const disconnect = consumer.disconnect.bind(consumer);
  consumer.disconnect = () => {
    controller.abort();
    return disconnect().finally(() => {
      consumer.disconnect = disconnect;
      disconnections.delete(consumer);
    });
  };
  disconnections.set(consumer, controller.signal);
  return controller.signal;
}
