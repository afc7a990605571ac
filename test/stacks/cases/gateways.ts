import { deepEqual, equal, match } from 'node:assert/strict';
import { once } from 'node:events';
import { it } from 'node:test';
import { UseGuards } from '@nestjs/common';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { LimitModule, SkipRateLimit, Throttle } from 'nestjs-limit';
import WebSocket from 'ws';
import { afterTest, GLOBAL_GUARD, moduleOf, NEST, repeat, serve } from './apps.js';

const PONG = { event: 'pong' };

@WebSocketGateway()
class Chat {
  @SubscribeMessage('plain') plain() {
    return PONG;
  }
  @SubscribeMessage('guarded') @UseGuards(Throttle) guarded() {
    return PONG;
  }
  @SubscribeMessage('skipped') @SkipRateLimit() skipped() {
    return PONG;
  }
}

void it('warns of exactly those handlers of a gateway that the global guard fails to limit', async () => {
  const imports = [LimitModule.forRoot({ limits: { default: { rate: '1/h', perHandler: true } } })];
  const { url, warnings } = await serve(moduleOf({ imports, providers: [Chat, GLOBAL_GUARD] }), (app) =>
    app.useWebSocketAdapter(new WsAdapter(app)),
  );
  const socket = new WebSocket(url.replace('http', 'ws'));
  afterTest(() => socket.terminate());
  await once(socket, 'open');
  const sendTwice = (event) =>
    repeat(2, async () => {
      socket.send(JSON.stringify({ event }));
      return JSON.parse((await once(socket, 'message'))[0]).event;
    });

  const isReached = NEST.startsWith('nest12');
  deepEqual(await sendTwice('guarded'), ['pong', 'exception']);
  deepEqual(await sendTwice('plain'), ['pong', isReached ? 'exception' : 'pong']);
  equal(warnings.length, isReached ? 0 : 1);
  if (!isReached) match(warnings[0], /^'Chat\.plain' is not limited.*@UseGuards\(Throttle\)/);
});
