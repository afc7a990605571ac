import type { Type } from '@nestjs/common';
import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { isGateway, onGatewayServer } from '../internals/metadata.js';
import type { Origin } from './transport.js';

// A `ws` client does not keep the request that opened it, and only its server is told.

const handshakes = new WeakMap<object, Origin>();

export const handshakeOf = (client: object): Origin | undefined =>
  handshakes.get(client) ?? { socket: (client as { _socket?: Origin['socket'] })._socket };

function remember(client: object, request?: IncomingMessage): void {
  if (!request?.socket) return;
  handshakes.set(client, {
    headers: request.headers,
    socket: { remoteAddress: request.socket.remoteAddress },
  });
}

function listenTo(server: Partial<EventEmitter>): void {
  if (server.listeners?.('connection').includes(remember) === false) server.on?.('connection', remember);
}

export function watchHandshakes(type: Type): void {
  if (isGateway(type)) onGatewayServer(type, 'handshakes', listenTo);
}
