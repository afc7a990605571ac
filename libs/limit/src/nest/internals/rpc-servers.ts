// A message's context does not lead to its server, and before version 11.1 nothing else does either.
import { wrap } from './missing.js';

/** Nest's `ServerRMQ`. */
export interface RmqServer {
  readonly noAck: boolean;
  readonly options?: { readonly noAssert?: boolean };
  readonly queueOptions?: { readonly noAssert?: boolean; readonly arguments?: Record<string, unknown> };
}

export interface ServerHooks<Channel, KafkaContext> {
  onRmqMessage(server: RmqServer, channel: Channel): void;
  /** What `handle` rejects with reaches kafkajs, past the app's interceptors and filters. */
  aroundKafkaEvent(context: KafkaContext, handle: () => Promise<unknown>): Promise<unknown>;
}

/** Nest's `ServerTCP`, in the releases that have `maxConcurrentMessages`. */
interface TcpServer {
  readonly pendingMessageSettlers?: WeakMap<object, () => void>;
}

const emitted = new WeakSet<object>();
const tcpSettlers = new WeakMap<object, (() => void) | undefined>();

/** Whether the message of this context was sent with `emit`, whatever kind of handler it has. */
export const wasEmitted = (context: unknown): boolean => emitted.has(context as object);

/** Nest stops reading a TCP connection with too many unfinished messages, so one key's held events would stop all. */
export const stopCountingAsUnfinished = (context: object): void => tcpSettlers.get(context)?.();

/** Hooks into the servers of every app in the process, so the hooks must keep no app's state. */
export async function hookServers<Channel, KafkaContext>(
  hooks: ServerHooks<Channel, KafkaContext>,
): Promise<void> {
  const { Server, ServerKafka, ServerRMQ, ServerTCP } = await import('@nestjs/microservices');
  wrap(Server, 'handleEvent', 'a refused event for a @MessagePattern is lost', (_, [, , context], handle) => {
    if (typeof context === 'object' && context) emitted.add(context);
    return handle();
  });
  wrap(ServerRMQ, 'handleMessage', "RabbitMQ's refused messages are not settled", (server, args, handle) => {
    hooks.onRmqMessage(server as RmqServer, args[1] as Channel);
    return handle();
  });
  wrap(ServerKafka, 'handleEvent', 'a filter may commit a held Kafka event', (_, args, handle) =>
    hooks.aroundKafkaEvent(args[2] as KafkaContext, handle),
  );
  if (!('trackPendingMessage' in ServerTCP.prototype)) return;
  wrap(ServerTCP, 'dispatchMessage', 'held events may stall their connection', (server, args, handle) => {
    const [, packet, , context] = args as [unknown, { id?: unknown }, unknown, object];
    if (packet.id === undefined) emitted.add(context);
    tcpSettlers.set(context, (server as TcpServer).pendingMessageSettlers?.get(context));
    return handle();
  });
}
