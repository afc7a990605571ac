import type { Type } from '@nestjs/common';
import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { isGateway, onGatewayServer } from '../internals/metadata.js';
import { foreign, type Origin, type Transport } from './transport.js';

interface SocketIoClient extends EventEmitter {
  readonly handshake?: Pick<Origin, 'headers'> & { readonly address?: string };
  readonly connected: boolean;
}

interface WsClient extends EventEmitter {
  readonly readyState: number;
  readonly _socket?: Origin['socket'];
  send(message: string): void;
}

type Client = SocketIoClient | WsClient;

const [OPEN, CLOSED] = [1, 3];
/** The package is optional, so it is loaded when first needed. */
let nestPackage: Promise<typeof import('@nestjs/websockets')> | undefined;
const load = () => (nestPackage ??= import('@nestjs/websockets'));
const ourPayloads = new WeakSet<object>();
const handshakes = new WeakMap<object, Origin>();

class MessageToken {}

function remember(client: object, request?: IncomingMessage): void {
  const { headers, socket } = request ?? {};
  if (socket) handshakes.set(client, { headers, socket: { remoteAddress: socket.remoteAddress } });
}

/** A `ws` client does not keep the request that opened it, and only its server is told. */
export function watchHandshakes(type: Type): void {
  if (!isGateway(type)) return;
  onGatewayServer(type, 'handshakes', (server: Partial<EventEmitter>) => {
    if (server.listeners?.('connection').includes(remember) === false) server.on?.('connection', remember);
  });
}

/** Before version 12, Nest only emits an exception on a `ws` client, where no peer can hear it. */
function forward(this: WsClient, payload: object): void {
  if (ourPayloads.has(payload)) this.send(JSON.stringify({ event: 'exception', data: payload }));
}

/** Whether a client's socket has emitted its last event. One that is only closing has not. */
export function hasDisconnected(args: unknown[]): boolean {
  const client = args[0] as Client;
  return 'readyState' in client ? client.readyState === CLOSED : client.connected === false;
}

export const websocket: Transport = {
  ...foreign,
  isLimitedByDefault: true,

  connection(args) {
    const client = args[0] as Client;
    return 'readyState' in client
      ? { isClosed: client.readyState > OPEN, emitter: client, closeEvent: 'close' }
      : { isClosed: client.connected === false, emitter: client, closeEvent: 'disconnect' };
  },

  origin(client: Client) {
    if ('readyState' in client) return handshakes.get(client) ?? { socket: client._socket };
    return { headers: client.handshake?.headers, socket: { remoteAddress: client.handshake?.address } };
  },

  // No argument belongs to the one message, so a token is slipped in before the last, which is the pattern.
  token(args) {
    if (!(args.at(-2) instanceof MessageToken)) args.splice(-1, 0, new MessageToken());
    return args.at(-2) as MessageToken;
  },

  async translate(exception, args) {
    const client = args[0] as Client;
    const payload = { status: 'error', ...exception.getResponse() };
    ourPayloads.add(payload);
    if ('readyState' in client && client.listenerCount('exception') === 0) client.on('exception', forward);
    const { WsException } = await load();
    return new WsException(payload);
  },

  async report(exception, host) {
    const { BaseWsExceptionFilter } = await load();
    new BaseWsExceptionFilter().catch(await this.translate(exception, host.getArgs()), host);
  },
};
