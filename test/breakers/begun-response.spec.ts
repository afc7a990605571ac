import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Res, Sse, UseFilters, UseInterceptors } from '@nestjs/common';
import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { NEVER } from 'rxjs';
import {
  AssumeCovered,
  CircuitBreaker,
  CircuitBreakerInterceptor,
  CircuitOpenException,
  LimitExceptionFilter,
} from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { appOf, DOWN, serverOf } from './app.js';

type Script = (response: ServerResponse) => unknown;

describe.each(['Express', 'Fastify'])('a response that has begun, on %s', (platform) => {
  /** Each handler runs the script on Node's own response. */
  async function rigOf(script: Script, options = {}) {
    const runs: ServerResponse[] = [];
    const run = async (response) => {
      runs.push(response.raw ?? response);
      return script(runs.at(-1)!);
    };
    @Controller()
    class Exports {
      @Get('intercepted')
      @UseInterceptors(CircuitBreakerInterceptor.for('api'))
      intercepted(@Res() response) {
        return run(response);
      }

      @Get('decorated')
      @CircuitBreaker('api', options)
      @AssumeCovered()
      async decorated(@Res() response) {
        return run(response);
      }

      @Get('filtered')
      @UseFilters(LimitExceptionFilter)
      filtered(@Res() response) {
        return run(response);
      }

      @Sse('events')
      @UseInterceptors(CircuitBreakerInterceptor.for('api'))
      events() {
        runs.push(undefined!);
        return NEVER;
      }
    }
    const rig = await serverOf(
      platform,
      { controllers: [Exports] },
      { breakers: { api: { timeout: '1s' } } },
    );
    return { ...rig, runs, started: () => eventually(() => expect(runs).toHaveLength(1)) };
  }

  it.each(['/intercepted', '/decorated'])(
    'is timed to its first byte at %s, and holds its slot',
    async (path) => {
      const script: Script = (response) =>
        new Promise((resolve) => response.on('finish', resolve).write('a'));
      const { get, clock, runs, types, breakers } = await rigOf(script, { deadline: '2s' });
      const response = await get(path);
      await clock.advance('1h');
      expect(breakers.get('api').stats().inFlight).toBe(1);
      runs[0].end('b');
      expect(await response.text()).toBe('ab');
      await eventually(() => expect(types).toEqual(['success']));
    },
  );

  it.each(['/intercepted', '/decorated'])('still times out before its first byte at %s', async (path) => {
    const { get, clock, started, types } = await rigOf(() => new Promise(() => {}));
    const response = get(path);
    await started();
    await clock.advance('1s');
    expect([(await response).status, types]).toEqual([504, ['timeout']]);
  });

  it('goes by the first event under @Sse(), whenever the headers were sent', async () => {
    const { get, clock, started, types } = await rigOf(() => {});
    const text = get('/events').then((response) => response.text());
    await started();
    await new Promise((resolve) => setTimeout(resolve, 10));
    await clock.advance('1s');
    await text;
    expect(types).toEqual(['timeout']);
  });

  it('is neither retried nor given a fallback, though its failure counts', async () => {
    const script: Script = (response) => {
      response.end('rows');
      throw DOWN;
    };
    const { get, clock, runs, types } = await rigOf(script, { retry: { delay: 0 }, fallback: () => 'spare' });
    expect(await (await get('/decorated')).text()).toBe('rows');
    await clock.advance('1 min');
    expect([runs.length, types]).toEqual([1, ['failure']]);
  });

  it('is not retried after its last byte, where middleware had sent the headers', async () => {
    const script: Script = (response) => {
      response.end('rows');
      throw DOWN;
    };
    const { server, get, clock, runs } = await rigOf(script, { retry: { delay: 0 } });
    server.getHttpServer().prependListener('request', (_, response) => {
      response.flushHeaders();
      // Express sets a header of its own.
      response.setHeader = () => response;
    });
    expect(await (await get('/decorated')).text()).toBe('rows');
    await clock.advance('1 min');
    expect(runs).toHaveLength(1);
  });

  it('keeps the deadline of a queued handler, for which middleware has answered', async () => {
    const script: Script = (response) => new Promise(() => response.write('a'));
    const { server, get, clock, breakers } = await rigOf(script, { deadline: '2s' });
    const queued = () => breakers.get('api').stats().queued;
    await breakers.get('api').override({ maxConcurrent: 1, maxQueued: 1 }, '1h');
    await get('/decorated');
    const [arrival, answer] = [once(server.getHttpServer(), 'request'), get('/decorated')];
    await eventually(() => expect(queued()).toBe(1));
    (await arrival)[1].end('Too slow');
    await answer;
    await clock.advance('2s');
    expect(queued()).toBe(0);
  });

  describe.each(['/intercepted', '/decorated'])('and is piped at %s', (path) => {
    async function download() {
      const [source, client] = [new PassThrough(), new AbortController()];
      source.write('half');
      const rig = await rigOf((response) => pipeline(source, response));
      await rig.get(path, { signal: client.signal });
      const ended = () => eventually(() => expect(rig.breakers.get('api').stats().inFlight).toBe(0));
      return { ...rig, source, client, ended };
    }

    it('is a success if its client leaves', async () => {
      const { client, types, ended } = await download();
      client.abort();
      await ended();
      expect(types).toEqual(['success']);
    });

    it.each([DOWN, undefined])('is a failure if its source breaks with %p', async (error) => {
      const { source, types, ended } = await download();
      source.destroy(error);
      await ended();
      expect(types).toEqual(['failure']);
    });
  });

  it('is retried while nothing has been written', async () => {
    const script: Script = (response) => (runs.length === 1 ? Promise.reject(DOWN) : response.end('rows'));
    const { get, runs } = await rigOf(script, { retry: { delay: 0 } });
    expect([await (await get('/decorated')).text(), runs.length]).toEqual(['rows', 2]);
  });

  it('is not retried once an attempt that had timed out writes after all', async () => {
    const options = { retry: { delay: '1000d', maxDelay: '1000d' } };
    const { get, clock, runs, started } = await rigOf(() => new Promise(() => {}), options);
    const response = get('/decorated');
    await started();
    await clock.advance('1s');
    runs[0].end('rows');
    await clock.advance('1000d');
    expect([await (await response).text(), runs.length]).toEqual(['rows', 1]);
  });

  it.each(['/filtered', '/intercepted'])(
    'is broken off by a refusal at %s, and not ended as if whole',
    async (path) => {
      let refuse;
      const script: Script = (response) => (
        response.write('half'),
        new Promise((_, reject) => (refuse = reject))
      );
      const response = await (await rigOf(script)).get(path);
      refuse(new CircuitOpenException('deeper'));
      await expect(response.text()).rejects.toThrow('terminated');
    },
  );
});

describe('start-up', () => {
  it('stops for a hedge on a handler with @Res()', async () => {
    @Controller()
    class Exports {
      @Get()
      @CircuitBreaker({ hedge: { after: 100 } })
      async rows(@Res() _response) {}
    }
    await expect(appOf({ controllers: [Exports] })).rejects.toThrow(/Exports.rows.*hedge.*one @Res/s);
  });
});
