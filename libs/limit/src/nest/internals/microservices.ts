// Hooks in the servers and the clients of @nestjs/microservices. They serve the whole process, and keep no app's state.
import type { KafkaContext } from '@nestjs/microservices';
import { Observable } from 'rxjs';
import { boundToContext } from '../../context/requests.js';
import { aroundKafkaEvent } from '../transports/kafka.js';
import { type Channel, type RmqServer, watchChannel } from '../transports/rabbitmq.js';
import { wrap } from './missing.js';

type Answers = Observable<unknown>;

/** Nest's `ServerTCP`, in the releases that have `maxConcurrentMessages`. */
interface TcpServer {
  readonly pendingMessageSettlers?: WeakMap<object, () => void>;
}

const emitted = new WeakSet<object>();
const tcpSettlers = new WeakMap<object, (() => void) | undefined>();

let loaded: Promise<typeof import('@nestjs/microservices')> | undefined;
/** The package is optional, so it is loaded when first needed. */
export const microservices = () => (loaded ??= import('@nestjs/microservices'));

/** Whether the message of this context was sent with `emit`, whatever kind of handler it has. */
export const wasEmitted = (context: unknown): boolean => emitted.has(context as object);

/** Nest stops reading a TCP connection with too many unfinished messages, so one key's held events would stop all. */
export const stopCountingAsUnfinished = (context: object): void => tcpSettlers.get(context)?.();

/** A message's context does not lead to its server, and before version 11.1 nothing else does either. */
export async function hookServers(): Promise<void> {
  const { Server, ServerKafka, ServerRMQ, ServerTCP } = await microservices();
  wrap(Server, 'handleEvent', 'a refused event for a @MessagePattern is lost', (_, [, , context], handle) => {
    if (typeof context === 'object' && context) emitted.add(context);
    return handle();
  });
  wrap(ServerRMQ, 'handleMessage', "RabbitMQ's refused messages are not settled", (server, args, handle) => {
    watchChannel(args[1] as Channel, server as RmqServer);
    return handle();
  });
  wrap(ServerKafka, 'handleEvent', 'a filter may commit a held Kafka event', (_, args, handle) =>
    aroundKafkaEvent(args[2] as KafkaContext, handle),
  );
  if (!('trackPendingMessage' in ServerTCP.prototype)) return;
  wrap(ServerTCP, 'dispatchMessage', 'held events may stall their connection', (server, args, handle) => {
    const [, packet, , context] = args as [unknown, { id?: unknown }, unknown, object];
    if (packet.id === undefined) emitted.add(context);
    tcpSettlers.set(context, (server as TcpServer).pendingMessageSettlers?.get(context));
    return handle();
  });
}

/**
 * Nest's clients deliver every answer in the async context of whichever call opened their connection. If that request
 * was given up, the operators of all later ones would find it so. This makes them answer in the subscriber's.
 */
export async function keepContextOverClients(): Promise<void> {
  const nest = await microservices().catch(() => undefined);
  if (!nest) return;
  const consequence = "an operator on a client's answer may get another request's deadline";
  const bind = (answers: Answers): Answers =>
    new Observable((client) => answers.subscribe(boundToContext(client)));
  wrap<Answers>(nest.ClientProxy, 'send', consequence, (_, __, send) => bind(send()));
  wrap<(...args: unknown[]) => Answers>(
    nest.ClientGrpcProxy,
    'createServiceMethod',
    consequence,
    (_, __, create) => {
      const method = create();
      return (...args) => bind(method(...args));
    },
  );
}
