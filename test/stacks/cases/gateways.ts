import { deepEqual, rejects } from 'node:assert/strict';
import { once } from 'node:events';
import { it } from 'node:test';
import { UseGuards } from '@nestjs/common';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { LimitModule, Priority, SkipRateLimit, Throttle } from 'nestjs-limit';
import WebSocket from 'ws';
import { afterTest, eventually, GLOBAL_GUARD, moduleOf, NEST, repeat, serve } from './apps.js';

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

@WebSocketGateway()
@UseGuards(Throttle)
class GuardedChat extends Chat {}

function serveGateway(gateway) {
  const imports = [LimitModule.forRoot({ limits: { default: { rate: '1/h', perHandler: true } } })];
  return serve(moduleOf({ imports, providers: [gateway, GLOBAL_GUARD] }), (app) =>
    app.useWebSocketAdapter(new WsAdapter(app)),
  );
}

void it('stops for exactly those handlers of a gateway that the global guard fails to limit', async () => {
  const isReached = !/^nest1[01]/.test(NEST);
  if (!isReached)
    await rejects(serveGateway(Chat), /app:\s+- 'Chat\.plain' is not limited.*@UseGuards\(Throttle\).*$/);
  const { url, warnings } = await serveGateway(isReached ? Chat : GuardedChat);
  const socket = new WebSocket(url.replace('http', 'ws'));
  afterTest(() => socket.terminate());
  await once(socket, 'open');
  const sendTwice = (event) =>
    repeat(2, async () => {
      socket.send(JSON.stringify({ event }));
      return JSON.parse((await once(socket, 'message'))[0]).event;
    });

  deepEqual(await sendTwice('guarded'), ['pong', 'exception']);
  deepEqual(await sendTwice('plain'), ['pong', 'exception']);
  deepEqual(warnings, []);
});

void it("puts load shedding before a gateway's handlers, with nothing to bind", async () => {
  let asked = 0;
  @WebSocketGateway()
  class Feed {
    @SubscribeMessage('ping') @Priority(() => (asked++, undefined)) ping() {
      return PONG;
    }
  }
  const imports = [LimitModule.forRoot({ loadShedding: true })];
  const { url, warnings } = await serve(moduleOf({ imports, providers: [Feed] }), (app) =>
    app.useWebSocketAdapter(new WsAdapter(app)),
  );
  const socket = new WebSocket(url.replace('http', 'ws'));
  afterTest(() => socket.terminate());
  await once(socket, 'open');
  socket.send(JSON.stringify({ event: 'ping' }));
  deepEqual([JSON.parse((await once(socket, 'message'))[0]), asked, warnings], [PONG, 1, []]);
});

void it('runs a message with a slot though its socket closes while the guard waits', async () => {
  const seen: string[] = [];
  @WebSocketGateway()
  @UseGuards(Throttle)
  class Drafts {
    handleDisconnect() {
      seen.push('left');
    }
    @SubscribeMessage('save') save() {
      seen.push('saved');
    }
  }
  const key = () => eventually(() => seen.includes('left')).then(() => 'ann');
  const imports = [LimitModule.forRoot({ limits: { default: { maxConcurrent: 1, key } } })];
  const { url } = await serve(moduleOf({ imports, providers: [Drafts] }), (app) =>
    app.useWebSocketAdapter(new WsAdapter(app)),
  );
  const socket = new WebSocket(url.replace('http', 'ws'));
  await once(socket, 'open');
  socket.send(JSON.stringify({ event: 'save' }));
  socket.close();
  await eventually(() => seen.includes('saved'));
  deepEqual(seen, ['left', 'saved']);
});
