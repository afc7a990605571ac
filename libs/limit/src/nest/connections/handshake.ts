import type { Type } from '@nestjs/common';
import { ClientLeftException } from '../../exceptions.js';
import { claimsOf, type Limit } from '../../limits/limit.js';
import { throwIfRefused } from '../../limits/receipt.js';
import { RequestClaims } from '../guard/request-claims.js';
import type { Routes } from '../guard/routes.js';
import { socketContextOf } from '../internals/sockets.js';
import { type Connection, departureOf, onClosed } from '../transports/connection.js';
import type { Origin } from '../transports/transport.js';
import { websocket } from '../transports/websocket.js';

/** A client that asks to be connected. */
export interface Handshake {
  /** What the limits' functions get. */
  readonly request: object;
  /** What their context gives as the client. */
  readonly client: object;
  readonly origin: Origin | undefined;
  /** As it is now, whether the client has been connected or not. */
  connection(): Connection;
}

/** The limits on one server. Several gateways may share it, and all of them get each of its clients. */
export interface Entrance {
  readonly gateway: Type;
  readonly limits: Set<Limit>;
}

/** Stands for the handshake wherever a handler is named, as in a `perHandler` key. */
function handleConnection(): void {}

/** Charges a handshake, and holds its slots until its connection closes. Rejects with whatever keeps the client out. */
export async function admit(
  routes: Routes,
  { gateway, limits }: Entrance,
  handshake: Handshake,
): Promise<void> {
  const { request, client, origin } = handshake;
  const context = socketContextOf(client, gateway, handleConnection);
  const transport = { ...websocket, request: () => request, origin: () => origin };
  const route = routes.get(gateway, handleConnection);
  const signal = departureOf(handshake.connection());

  const wanted = await new RequestClaims(routes, route, context, transport, undefined).from([...limits]);
  const { enforced, dryRuns } = await routes.admission.admit(await claimsOf(wanted), { signal });
  throwIfRefused(enforced);

  const [receipts, connection] = [[...enforced, ...dryRuns], handshake.connection()];
  if (connection.isClosed || signal.aborted) {
    for (const receipt of receipts) receipt.giveUp();
    throw new ClientLeftException(route.name);
  }
  for (const receipt of receipts) if (receipt.holdsSlots) onClosed(connection, receipt.release);
}
