import 'reflect-metadata';
import { afterAll, expect, it } from '@jest/globals';
import { getQueueToken } from '@nestjs/bullmq';
import { Test } from '@nestjs/testing';
import type { Queue } from 'bullmq';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { compileSamples, loadSamples } from './samples.js';

process.env.NODE_ENV = 'production';

const closers: (() => unknown)[] = [];

afterAll(async () => {
  for (const close of closers) await close();
});

it('completes 80 jobs through an outage of three seconds, and no refusal uses up an attempt', async () => {
  const redis = await startRedis();
  closers.unshift(() => redis.stop());
  process.env.REDIS_URL = redis.url;
  const posts: { to: string; at: number; failed: boolean }[] = [];
  async function postToProvider(to: string) {
    const at = Date.now();
    const failed = posts.length >= 10 && at < (posts[10]?.at ?? at) + 3000;
    posts.push({ to, at, failed });
    if (failed) throw Object.assign(new Error('The provider is down'), { status: 503 });
  }
  const guide = await loadSamples(await compileSamples('docs/guides/work-a-queue.md'), { postToProvider });
  const app = await Test.createTestingModule({ imports: [guide.AppModule] }).compile();
  app.useLogger(false);
  closers.unshift(() => app.close());
  await app.init();
  let runs = 0;
  app.get(guide.MailProcessor).worker.on('active', () => runs++);
  const queue = app.get<Queue>(getQueueToken('mail'));

  await queue.addBulk(Array.from({ length: 80 }, (_, i) => ({ name: 'mail', data: { to: `user${i}` } })));
  await eventually(async () => (await queue.getCompletedCount()) === 80, { timeout: 50_000 });

  const jobs = await queue.getCompleted(0, 79);
  const postsOf = ({ data }) => posts.filter(({ to }) => to === data.to).length;
  expect(jobs.map(({ attemptsMade }) => attemptsMade)).toEqual(jobs.map(postsOf));
  expect(posts.filter(({ failed }) => !failed)).toHaveLength(80);
  expect(posts.at(-1)!.at - posts[0].at).toBeGreaterThan((posts.length - 2) * 90);
  expect(runs).toBeGreaterThan(posts.length);
  expect(runs).toBeLessThanOrEqual(200);
}, 90_000);
