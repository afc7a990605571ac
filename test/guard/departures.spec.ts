import serverlessExpress from '@codegenie/serverless-express';
import { describe, expect, it } from '@jest/globals';
import { All, Controller, Get, Res } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { once } from 'node:events';
import { connect as connectHttp2, constants } from 'node:http2';
import { connect } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { eventually } from '../support/eventually.js';
import { assemble, GLOBAL_GUARD, HOST, later, PLATFORMS, serve, type Setup } from './rig.js';

/** The guard waits for `answer`, as it would for its storage. The handler runs until its response closes. */
async function start(setup: Setup) {
  const seen = { arrived: 0, closed: 0, started: 0, ended: 0 };
  let answer!: () => void;
  const answered = new Promise<undefined>((resolve) => (answer = () => resolve(undefined)));

  @Controller()
  class Streams {
    @All() async stream(@Res() response) {
      seen.started++;
      await once(response.raw ?? response, 'close');
      seen.ended++;
    }
  }
  const limits = {
    default: { maxConcurrent: 3, key: 'global' as const },
    quota: { rate: '10/month', always: true, key: () => (seen.arrived++, 'ann'), lookup: () => answered },
  };
  const prepare = (app) =>
    app
      .getHttpServer()
      .on('request', (request) => (request.stream ?? request.socket).on('close', () => seen.closed++));
  const app = await serve(
    { limits },
    { controllers: [Streams], providers: [GLOBAL_GUARD], prepare, ...setup },
  );
  const state = async () => {
    await setImmediate();
    const [slots, quota] = [
      await app.limiter('default').peek('global'),
      await app.limiter('quota').peek('ann'),
    ];
    return { started: seen.started, ended: seen.ended, slots: slots.used, billed: quota.used };
  };
  const settlesOn = (runs: number) =>
    eventually(async () =>
      expect(await state()).toEqual({ started: runs, ended: runs, slots: 0, billed: runs }),
    );
  return { ...app, seen, answer, settlesOn };
}

describe.each(PLATFORMS)('three pipelined requests on %s', (platform) => {
  const head = (method, length = 0) =>
    `${method} / HTTP/1.1\r\nHost: ${HOST}\r\nContent-Length: ${length}\r\n\r\n`;

  it.each([
    ['GET', 0],
    ['POST', 3],
  ])(
    'of %s whose client leaves while the guard waits run %d times, and keep no slot',
    async (method, runs) => {
      const app = await start({ platform });
      const socket = connect(app.port, HOST);
      socket.write(head(method).repeat(3));
      await eventually(() => app.seen.arrived === 3);
      socket.destroy();
      await eventually(() => app.seen.closed === 3);
      app.answer();
      await app.settlesOn(runs);
      expect(app.errors).toEqual([]);
    },
  );

  it('all hear that their client has left while they run', async () => {
    const app = await start({ platform });
    app.answer();
    const socket = connect(app.port, HOST);
    socket.write(head('GET').repeat(3));
    await eventually(() => app.seen.started === 3);
    socket.destroy();
    await app.settlesOn(3);
  });
});

it('an upload that is cut short while the guard waits gets no handler and no charge', async () => {
  const app = await start({});
  const socket = connect(app.port, HOST);
  socket.write(`POST / HTTP/1.1\r\nHost: ${HOST}\r\nContent-Length: 100\r\n\r\nhalf`);
  await eventually(() => app.seen.arrived === 1);
  socket.destroy();
  await eventually(() => app.seen.closed === 1);
  app.answer();
  await app.settlesOn(0);
});

describe('over HTTP/2', () => {
  async function open(method) {
    const app = await start({ adapter: new FastifyAdapter({ http2: true }) });
    const session = connectHttp2(`http://${HOST}:${app.port}`);
    later(() => session.destroy());
    const stream = session.request({ ':path': '/', ':method': method }, { endStream: true });
    await eventually(() => app.seen.arrived === 1);
    return { ...app, cancel: () => stream.close(constants.NGHTTP2_CANCEL) };
  }

  it.each([
    ['GET', 0],
    ['HEAD', 0],
    ['POST', 1],
  ])(
    'a %s that is cancelled while the guard waits runs %d times, and keeps no slot',
    async (method, runs) => {
      const app = await open(method);
      app.cancel();
      await eventually(() => app.seen.closed === 1);
      app.answer();
      await app.settlesOn(runs);
    },
  );

  it.each(['GET', 'HEAD'])(
    'a %s that has waited is handled, and hears when it is cancelled',
    async (method) => {
      const app = await open(method);
      app.answer();
      await eventually(() => app.seen.started === 1);
      app.cancel();
      await app.settlesOn(1);
    },
  );
});

it('a serverless adapter, whose responses never close, frees slots and asks refundIf', async () => {
  @Controller()
  class Quick {
    @Get() get() {}
  }
  const limits = { default: { maxConcurrent: 2 }, all: { rate: '2/h', always: true, refundIf: () => true } };
  const { AppModule, appOptions } = assemble({ limits }, { controllers: [Quick], providers: [GLOBAL_GUARD] });
  const app = await (await NestFactory.create(AppModule, appOptions)).init();
  later(() => app.close());
  const handler: any = serverlessExpress({ app: app.getHttpAdapter().getInstance() });
  const requestContext = { stage: 'test', http: { method: 'GET', path: '/', sourceIp: HOST } };
  const event = { version: '2.0', rawPath: '/', rawQueryString: '', headers: {}, requestContext };

  const statuses: number[] = [];
  while (statuses.length < 4) statuses.push((await handler(event, {})).statusCode);

  expect(statuses).toEqual([200, 200, 200, 200]);
});
