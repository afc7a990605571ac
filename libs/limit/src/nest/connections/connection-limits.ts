import type { HttpException, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type IncomingMessage, STATUS_CODES } from 'node:http';
import { type LimitErrorBody, LimitException } from '../../exceptions.js';
import type { LimiterRegistry } from '../../limits/limiter-registry.js';
import { describeError, show } from '../../log.js';
import { classesOf } from '../discovery.js';
import type { Routes } from '../guard/routes.js';
import { wrappersOf } from '../internals/container.js';
import {
  checkSockets,
  checkUpgrades,
  isWsServer,
  namespaceOf,
  type SocketIoSocket,
} from '../internals/sockets.js';
import { websocket } from '../transports/websocket.js';
import { connectionLimitsOn, serverTakers } from './connection-limit.decorator.js';
import { admit, type Entrance, type Handshake } from './handshake.js';

type Refusal = Omit<LimitErrorBody, 'code'>;

/** Puts one app's `@ConnectionLimit`s on the servers of its gateways, as Nest makes them. */
export class ConnectionLimits {
  private readonly entrances = new Map<object, Entrance>();

  constructor(
    private readonly routes: Routes,
    private readonly registry: LimiterRegistry,
    modules: ModulesContainer,
  ) {
    if (!classesOf(modules).some(connectionLimitsOn)) return;
    const take = (gateway: object, server: object): boolean => {
      const isOwn = wrappersOf(modules).some(({ instance }) => instance === gateway);
      if (isOwn && routes.runtime.enabled) this.apply(gateway.constructor as Type, server);
      return isOwn;
    };
    serverTakers.add(take);
    routes.runtime.onStop(() => serverTakers.delete(take));
  }

  private apply(gateway: Type, server: object): void {
    const place = namespaceOf(server) ?? server;
    const entrance = this.entrances.get(place) ?? this.open(gateway, server);
    this.entrances.set(place, entrance);
    for (const name of connectionLimitsOn(gateway)!) entrance.limits.add(this.registry.get(name).limit);
  }

  private open(gateway: Type, server: object): Entrance {
    const entrance: Entrance = { gateway, limits: new Set() };
    const namespace = namespaceOf(server);
    if (namespace) {
      checkSockets(namespace, async (socket) => {
        const refusal = await this.refusalOf(entrance, handshakeOfSocket(socket));
        return refusal && { message: refusal.message, data: refusal };
      });
    } else if (isWsServer(server)) {
      checkUpgrades(server, async (request) => {
        const refusal = await this.refusalOf(entrance, handshakeOfUpgrade(request));
        if (!refusal) return [true];
        const { statusCode, retryAfter } = refusal;
        const wait = retryAfter === undefined ? undefined : { 'Retry-After': String(retryAfter) };
        return [false, statusCode, JSON.stringify(refusal), { 'Content-Type': 'application/json', ...wait }];
      });
    } else {
      throw new Error(
        `The @ConnectionLimit on ${gateway.name} needs an adapter for ws, or for Socket.IO 4.6 or later`,
      );
    }
    return entrance;
  }

  private async refusalOf(entrance: Entrance, handshake: Handshake): Promise<Refusal | undefined> {
    try {
      await admit(this.routes, entrance, handshake);
      return undefined;
    } catch (error) {
      if (error instanceof LimitException) return error.getResponse();
      const thrown = Object(error) as Partial<HttpException> & { getError?: unknown };
      // A key function may authenticate, and throw an `HttpException` or a `WsException`.
      const statusCode = thrown.getStatus?.() ?? (thrown.getError ? 403 : undefined);
      if (statusCode) return { statusCode, message: String(thrown.message) };
      if (!handshake.connection().isClosed) {
        this.routes.runtime.warnings.once(
          `A key, cost or skipIf failed on a handshake of ${show(entrance.gateway.name)}, so such clients are refused: ${describeError(error)}`,
        );
      }
      return { statusCode: 500, message: STATUS_CODES[500]! };
    }
  }
}

/** A socket that has not been connected never emits `disconnect`. */
function handshakeOfSocket(socket: SocketIoSocket): Handshake {
  const { conn } = socket;
  return {
    request: socket.request ?? socket.handshake,
    client: socket,
    origin: websocket.origin(socket),
    connection() {
      const carrier = { isClosed: conn.readyState !== 'open', emitter: conn, closeEvent: 'close' };
      return { isClosed: carrier.isClosed, emitter: socket, closeEvent: 'disconnect', carrier };
    },
  };
}

/** Until the upgrade, a client that hangs up leaves its socket half open. */
function handshakeOfUpgrade(request: IncomingMessage): Handshake {
  const { socket } = request;
  return {
    request,
    client: request,
    origin: request,
    connection: () => ({
      isClosed: !socket.readable,
      emitter: socket,
      closeEvent: 'close',
      finishEvent: 'end',
    }),
  };
}
