import { deepEqual, equal } from 'node:assert/strict';
import { it } from 'node:test';
import { WsAdapter } from '@nestjs/platform-ws';
import { WebSocketGateway } from '@nestjs/websockets';
import { ConnectionLimit, LimitModule } from 'nestjs-limit';
import { io } from 'socket.io-client';
import WebSocket from 'ws';
import { afterTest, eventually, moduleOf, NEST, serve } from './apps.js';

@WebSocketGateway()
@ConnectionLimit('sockets')
class Chat {}

/** Each gives the status of a refusal, or the way to close. */
const CLIENTS = {
  ws: (url) =>
    new Promise((resolve) => {
      const socket = new WebSocket(url.replace('http', 'ws'));
      socket.on('open', () => resolve(() => socket.close()));
      socket.on('unexpected-response', (_, response) => resolve(response.resume().statusCode));
    }),
  'Socket.IO': (url) =>
    new Promise((resolve) => {
      const socket = io(url, { forceNew: true, reconnection: false, transports: ['websocket'] });
      socket.on('connect', () => resolve(() => socket.disconnect()));
      socket.on('connect_error', ({ data }: any) => resolve(data?.statusCode));
    }),
};
/** The main tests have Socket.IO on Nest 12. */
const kinds = ['nest10-lowest', 'nest11'].includes(NEST) ? ['ws', 'Socket.IO'] : ['ws'];

for (const kind of kinds) {
  void it(`holds a slot for each connection of ${kind}`, async () => {
    const imports = [LimitModule.forRoot({ limits: { sockets: { maxConcurrent: 1 } } })];
    const { url, warnings } = await serve(
      moduleOf({ imports, providers: [Chat] }),
      (app) => kind === 'ws' && app.useWebSocketAdapter(new WsAdapter(app)),
    );
    const close = await CLIENTS[kind](url);
    equal(await CLIENTS[kind](url), 429);
    close();
    await eventually(async () => {
      const next = await CLIENTS[kind](url);
      equal(typeof next, 'function');
      afterTest(next);
    });
    deepEqual(warnings, []);
  });
}
