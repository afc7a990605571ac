import type { HttpException, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type IncomingMessage, STATUS_CODES } from 'node:http';
import { ClientLeftException, type LimitErrorBody, LimitException } from '../../exceptions.js';
import { claimsOf, type Limit } from '../../limits/limit.js';
import { throwIfRefused } from '../../limits/receipt.js';
import { describeError, show } from '../../log.js';
import { classesOf } from '../discovery.js';
import { RequestClaims } from '../guard/request-claims.js';
import type { Routes } from '../guard/routes.js';
import { wrappersOf } from '../internals/container.js';
import {
  checkSockets,
  checkUpgrades,
  isWsServer,
  namespaceOf,
  socketContextOf,
  type SocketIoSocket,
} from '../internals/sockets.js';
import { type Connection, departureOf, onClosed } from '../transports/connection.js';
import type { Origin } from '../transports/transport.js';
import { websocket } from '../transports/websocket.js';
import { connectionLimitsOn, serverTakers } from './connection-limit.decorator.js';

type Refusal = Omit<LimitErrorBody, 'code'>;

/** A client that asks to be connected. */
interface Handshake {
  /** What the limits' functions get. */
  readonly request: object;
  /** What their context gives as the client. */
  readonly client: object;
  readonly origin: Origin | undefined;
  /** As it is now, whether the client has been connected or not. */
  connection(): Connection;
}

/** The limits on one server. Several gateways may share it, and all of them get each of its clients. */
interface Entrance {
  readonly gateway: Type;
  readonly limits: Set<Limit>;
}

/** Stands for the handshake wherever a handler is named, as in a `perHandler` key. */
function handleConnection(): void {}

/** Puts one app's `@ConnectionLimit`s on the servers of its gateways, as Nest makes them. */
export class ConnectionLimits {
  private readonly entrances = new Map<object, Entrance>();

  constructor(
    private readonly routes: Routes,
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
    for (const name of connectionLimitsOn(gateway)!)
      entrance.limits.add(this.routes.registry.get(name).limit);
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

  /** Charges a handshake, and holds its slots until its connection closes. Rejects with whatever keeps the client out. */
  private async admit({ gateway, limits }: Entrance, handshake: Handshake): Promise<void> {
    const { routes } = this;
    const { request, client, origin } = handshake;
    const context = socketContextOf(client, gateway, handleConnection);
    const route = routes.get(gateway, handleConnection);
    const asking = handshake.connection();
    // A socket that is refused has no end of its own, and any number of them may share one connection.
    const signal = departureOf(asking.underlying ?? asking);

    const wanted = await new RequestClaims(routes, route, context, request, origin).from([...limits], []);
    const receipts = await routes.admission.admit(await claimsOf(wanted), { signal });
    throwIfRefused(receipts);

    const connection = handshake.connection();
    if (connection.isClosed || signal.aborted) {
      for (const receipt of receipts) receipt.giveUp();
      throw new ClientLeftException(route.name);
    }
    for (const receipt of receipts) if (receipt.holdsSlots) onClosed(connection, receipt.release);
  }

  private async refusalOf(entrance: Entrance, handshake: Handshake): Promise<Refusal | undefined> {
    try {
      await this.admit(entrance, handshake);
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
      const underlying = { isClosed: conn.readyState !== 'open', emitter: conn, closeEvent: 'close' };
      return { isClosed: underlying.isClosed, emitter: socket, closeEvent: 'disconnect', underlying };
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
