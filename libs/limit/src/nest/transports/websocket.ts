import type { EventEmitter } from 'node:events';
import { handshakeOf } from './handshakes.js';
import type { Origin, Transport } from './transport.js';

interface SocketIoClient extends EventEmitter {
  readonly handshake?: Pick<Origin, 'headers'> & { readonly address?: string };
  readonly connected: boolean;
}

interface WsClient extends EventEmitter {
  readonly readyState: number;
  send(message: string): void;
}

type Client = SocketIoClient | WsClient;

const [OPEN, CLOSED] = [1, 3];
/** The package is optional, so it is loaded when first needed. */
let nestPackage: Promise<typeof import('@nestjs/websockets')> | undefined;
const load = () => (nestPackage ??= import('@nestjs/websockets'));
const ourPayloads = new WeakSet<object>();

class MessageToken {}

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
  isLimitedByDefault: true,
  request: (args) => args[0],
  response: () => undefined,

  connection(args) {
    const client = args[0] as Client;
    return 'readyState' in client
      ? { isClosed: client.readyState > OPEN, emitter: client, closeEvent: 'close' }
      : { isClosed: client.connected === false, emitter: client, closeEvent: 'disconnect' };
  },

  origin(client: Client) {
    if ('readyState' in client) return handshakeOf(client);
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
