import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { freePort } from '../../harness/free-port.js';

/** A TCP proxy in front of a Redis on loopback, for faults of the network between an app and its Redis. */
export async function startProxy(target: { port: number }) {
  const host = '127.0.0.1';
  const port = await freePort();
  const clients = new Set<Socket>();
  let trap: { request: RegExp; sprung: () => void } | undefined;
  let delayMs = 0;

  const server = createServer({ noDelay: true }, (client) => {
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

    clients.add(client);
    for (const socket of [client, upstream]) socket.on('error', close).on('close', close);
    upstream.on('data', (reply) => onReply(reply));
    client.on('data', (request) => {
      if (trap?.request.test(request.toString())) {
        const { sprung } = trap;
        trap = undefined;
        onReply = () => {
          close();
          sprung();
        };
      }
      upstream.write(request);
    });
  });
  await once(server.listen(port, host), 'listening');

  const disconnect = () => clients.forEach((client) => client.destroy());
  return {
    host,
    port,
    url: `redis://${host}:${port}`,
    /** Forwards the next request that matches, then closes its connection in place of the reply, and resolves. */
    dropReply: (request = /eval/i) => new Promise<void>((sprung) => (trap = { request, sprung })),
    /** Holds each reply from now on for this long. */
    delayReplies: (ms: number) => void (delayMs = ms),
    /** Closes every connection, and goes on accepting new ones. */
    disconnect,
    async stop() {
      disconnect();
      await once(server.close(), 'close');
    },
  };
}
