// Where a connection can be decided on, in the servers behind Nest's two WebSocket adapters.
import type { ExecutionContext, Type } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { describeError, log } from '../../log.js';

/** A context like that of a gateway's message. Nest makes none for a handshake. */
export function socketContextOf(client: object, gateway: Type, handler: () => void): ExecutionContext {
  const context = new ExecutionContextHost([client], gateway, handler);
  context.setType('ws');
  return context;
}

export interface SocketIoSocket extends EventEmitter {
  readonly request?: IncomingMessage;
  readonly handshake: object;
  /** The connection of Engine.IO, which the sockets of several namespaces may share. */
  readonly conn: EventEmitter & { readonly readyState: string };
  _cleanup(): void;
  _error(error: object): void;
}

interface Namespace {
  readonly server: EventEmitter;
  /** The namespaces that a pattern has matched so far. */
  readonly children?: Set<Namespace>;
  _doConnect(socket: SocketIoSocket, ...rest: unknown[]): void;
}

/** Gives the client's `connect_error`, or nothing to connect it. It never rejects. */
type SocketIoCheck = (socket: SocketIoSocket) => Promise<{ message: string; data: object } | undefined>;

/** The namespace of a gateway's server, if that is Socket.IO's. */
export function namespaceOf(server: object): Namespace | undefined {
  const namespace = 'of' in server && typeof server.of === 'function' ? server.of('/') : server;
  return typeof namespace._doConnect === 'function' ? namespace : undefined;
}

/**
 * Has the last word on each socket. A middleware would not: one that the app adds later could turn an admitted socket
 * away with no event, and a session that is recovered skips them all.
 */
export function checkSockets(namespace: Namespace, check: SocketIoCheck): void {
  const connect = namespace._doConnect.bind(namespace);
  namespace._doConnect = (socket, ...rest) =>
    void check(socket).then((error) => {
      const isOpen = socket.conn.readyState === 'open';
      if (isOpen && !error) return connect(socket, ...rest);
      socket._cleanup();
      if (isOpen) socket._error(error!);
    });
  const { children, server } = namespace;
  if (!children) return;
  for (const child of children) checkSockets(child, check);
  server.on('new_namespace', (child: Namespace) => children.has(child) && checkSockets(child, check));
}

/** Whether to upgrade, or else the HTTP status, body and headers. */
type Verification = [isVerified: boolean, status?: number, body?: string, headers?: Record<string, string>];
type Verify = (info: { req: IncomingMessage }, done: (...answer: Verification) => void) => unknown;

interface WsServer {
  readonly options: { verifyClient?: Verify | null };
}

export const isWsServer = (server: object): server is WsServer =>
  'handleUpgrade' in server && 'options' in server;

/** Has the last word on each upgrade, after the app's own `verifyClient`. `check` never rejects. */
export function checkUpgrades(
  { options }: WsServer,
  check: (request: IncomingMessage) => Promise<Verification>,
): void {
  const own = options.verifyClient;
  options.verifyClient = (info, done) => {
    // The upgrade calls the app's `handleProtocols`, whose error Nest can no longer catch from here.
    const fail = (error: unknown): void => {
      log.error(`A WebSocket upgrade failed: ${describeError(error)}`);
      info.req.socket.destroy();
    };
    const next = (...answer: Verification): void =>
      answer[0]
        ? void check(info.req)
            .then((last) => done(...last))
            .catch(fail)
        : done(...answer);
    // `ws` tells the two forms apart by their length, too.
    if (own?.length === 2) own(info, next);
    else next(!own || Boolean((own as (given: typeof info) => unknown)(info)));
  };
}
