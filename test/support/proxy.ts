import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { freePort } from '../../harness/free-port.js';

const SLICE_MS = 10;

/** A TCP proxy in front of a Redis on loopback, for faults of the network between an app and its Redis. */
export async function startProxy(target: { port: number }) {
  const host = '127.0.0.1';
  const port = await freePort();
  const clients = new Set<Socket>();
  /** Connections that the network has forgotten, and what becomes of the next bytes sent on each. */
  const forgotten = new WeakMap<Socket, 'reset' | 'silence'>();
  let trap: { request: RegExp; sprung?: () => void; reply?: string } | undefined;
  let hold: { request: RegExp; held: (request: Buffer) => void } | undefined;
  let delayMs = 0;
  let bytesPerSecond = Infinity;
  let isCut = false;
  let sent = '';

  const server = createServer({ noDelay: true }, (client) => {
    if (isCut) return void client.destroy();
    const upstream = connect({ host, port: target.port, noDelay: true });
    const close = () => {
      clients.delete(client);
      client.destroy();
      upstream.destroy();
    };
    let onReply = (reply) => {
      if (delayMs) setTimeout(() => client.write(reply), delayMs).unref();
      else client.write(reply);
    };
    let backlog = Buffer.alloc(0);
    const trickle = () => {
      const size = (bytesPerSecond * SLICE_MS) / 1000;
      upstream.write(backlog.subarray(0, size));
      backlog = backlog.subarray(size);
      if (backlog.length > 0 && !client.destroyed) setTimeout(trickle, SLICE_MS).unref();
    };

    clients.add(client);
    for (const socket of [client, upstream]) socket.on('error', close).on('close', close);
    upstream.on('data', (reply) => forgotten.has(client) || onReply(reply));
    client.on('data', (request) => {
      if (forgotten.get(client) === 'reset') client.resetAndDestroy();
      if (forgotten.has(client)) return;
      if (hold?.request.test(request.toString())) {
        hold.held(request);
        hold = undefined;
        return void forgotten.set(client, 'silence');
      }
      sent = (sent + request.toString()).slice(-100_000);
      if (trap?.request.test(request.toString())) {
        const [{ sprung, reply }, passOn] = [trap, onReply];
        trap = undefined;
        onReply = () => (reply ? (onReply = passOn)(reply) : close());
        // Redis may close the connection first, as it does when it is promoted.
        if (sprung) client.once('close', sprung);
      }
      if (bytesPerSecond === Infinity && backlog.length === 0) return void upstream.write(request);
      if (backlog.length === 0) setTimeout(trickle, SLICE_MS).unref();
      backlog = Buffer.concat([backlog, request]);
    });
  });
  await once(server.listen(port, host), 'listening');

  const disconnect = () => clients.forEach((client) => client.destroy());
  return {
    host,
    port,
    url: `redis://${host}:${port}`,
    /** What has been passed on to Redis since the last call. */
    takeSent: () => ([sent, (sent = '')] as const)[0],
    /** Forwards the next request that matches, then closes its connection in place of the reply, and resolves. */
    dropReply: (request = /eval/i) => new Promise<void>((sprung) => (trap = { request, sprung })),
    /** Forwards the next request that matches, and gives this in place of its reply. */
    replaceReply: (request: RegExp, reply: string) => void (trap = { request, reply }),
    /** Keeps back the next request that matches, on a connection that falls silent. Gives the way to deliver it late. */
    async holdRequest(request: RegExp) {
      const bytes = await new Promise<Buffer>((held) => (hold = { request, held }));
      return async () => {
        const late = connect({ host, port: target.port });
        late.write(bytes);
        await once(late, 'data');
        late.destroy();
      };
    },
    /** Holds each reply from now on for this long. */
    delayReplies: (ms: number) => void (delayMs = ms),
    /** Passes each connection's requests on at this pace. */
    throttle: (pace: number) => void (bytesPerSecond = pace),
    /** Drops every connection without a word, as a NAT does. What is sent on one meets a reset, or silence. */
    forget: (answer: 'reset' | 'silence') => clients.forEach((client) => forgotten.set(client, answer)),
    /** Closes every connection, and goes on accepting new ones. */
    disconnect,
    /** Closes every connection, and each new one until `restore`. */
    cut() {
      isCut = true;
      disconnect();
    },
    restore: () => void (isCut = false),
    async stop() {
      disconnect();
      await once(server.close(), 'close');
    },
  };
}
