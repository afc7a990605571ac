import 'reflect-metadata';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import type { ExecutionContext } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { randomUUID } from 'node:crypto';
import { LimitStorage, MemoryStorage } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { startRedis } from '../support/redis.js';
import { compileSamples, loadSamples } from './samples.js';

// The rules of start-up are strictest there.
process.env.NODE_ENV = 'production';

class AuthGuard {
  canActivate(context: ExecutionContext) {
    const request = context.switchToHttp().getRequest();
    request.user = request.headers.authorization && { id: request.headers.authorization };
    return true;
  }
}
const isCorrect = async (_email: string, password: string) => password === 'right';

let guides: Record<string, any>;
let redis: Awaited<ReturnType<typeof startRedis>>;
const closers: (() => unknown)[] = [];

beforeAll(async () => {
  redis = await startRedis();
  const pages = ['docs/guides/protect-an-api.md', 'docs/guides/protect-a-login.md'];
  guides = await loadSamples((await Promise.all(pages.map(compileSamples))).flat(), { AuthGuard, isCorrect });
}, 90_000);
afterEach(() => Promise.all(closers.splice(0).map((close) => close())));
afterAll(() => redis.stop());

describe.each([
  ['in memory', () => new MemoryStorage()],
  ['on Redis', () => new RedisStorage(redis.url, { namespace: randomUUID(), timeout: '20s' })],
])('%s', (_, makeStorage) => {
  async function start(root, providers: any[] = []) {
    const builder = Test.createTestingModule({ imports: [root], providers });
    const module = await builder.overrideProvider(LimitStorage).useValue(makeStorage()).compile();
    const app = module.createNestApplication({ logger: false, forceCloseConnections: true });
    closers.push(() => app.close());
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    async function post(count: number, path: string, headers: object, body = {}) {
      const statuses: number[] = [];
      while (statuses.length < count) {
        const init = {
          method: 'POST',
          headers: { 'content-type': 'application/json', ...headers },
          body: JSON.stringify(body),
        };
        statuses.push((await fetch(url + path, init)).status);
      }
      return statuses;
    }
    return { app, post };
  }

  it('the public API gives each user and each anonymous address ten reports', async () => {
    const { post } = await start(guides.AppModule);
    const clients = [
      { authorization: 'ann' },
      { authorization: 'bob' },
      { 'x-forwarded-for': '203.0.113.1' },
      { 'x-forwarded-for': '203.0.113.2' },
    ];
    for (const client of clients) expect((await post(11, '/reports', client)).slice(9)).toEqual([201, 429]);
  });

  it('the login counts only failures, however the email is spelt, and support can let someone back in', async () => {
    const { app, post } = await start(guides.LoginModule, [guides.Support]);
    const logIn = (count, email, password) => post(count, '/login', {}, { email, password });

    expect(new Set(await logIn(8, 'ann@example.com', 'right'))).toEqual(new Set([201]));
    expect(await logIn(6, ' ANN@example.com ', 'wrong')).toEqual([401, 401, 401, 401, 401, 429]);
    expect(await logIn(1, 'ann@example.com', 'right')).toEqual([429]);
    await app.get(guides.Support).letBackIn('Ann@example.com', '127.0.0.1');
    expect(await logIn(1, 'ann@example.com', 'right')).toEqual([201]);
  });

  it('the login counts every email that is not text under one key', async () => {
    const { post } = await start(guides.LoginModule);
    const statuses: number[] = [];
    for (const email of [undefined, null, ' ', 7, ['ann'], { toString: 1 }])
      statuses.push(...(await post(1, '/login', {}, { email, password: 'wrong' })));

    expect(statuses).toEqual([401, 401, 401, 401, 401, 429]);
  });
});
