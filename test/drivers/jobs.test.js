// What a job throws to steer its own work.
import assert from 'node:assert/strict';
import { after, it } from 'node:test';
import { Test } from '@nestjs/testing';
import { CancelledFailure, CompleteAsyncError } from '@temporalio/activity';
import { DelayedError, Queue, UnrecoverableError, WaitingChildrenError, WaitingError, Worker } from 'bullmq';
import OpenAI from 'openai';
import { CircuitBreakers, LimitModule } from '../../dist/esm/index.js';
import { eventually } from '../../harness/eventually.js';
import { startRedis } from '../../harness/redis-server.js';
import { counts } from './verdicts.js';

const imports = [LimitModule.forRoot({ breakers: { jobs: { minimumCalls: 5 } } })];
const app = await Test.createTestingModule({ imports }).compile();
const breaker = app.get(CircuitBreakers).get('jobs');
const eager = { retry: { attempts: 3, delay: 0 }, fallback: () => 'fallback' };
const redis = await startRedis();
after(() => redis.stop());

class NotYet extends DelayedError {}

for (const error of [
  new DelayedError(),
  new NotYet('The stock has yet to come'),
  new WaitingError(),
  new WaitingChildrenError(),
  new UnrecoverableError('No such order'),
  Worker.RateLimitError(),
  new CompleteAsyncError(),
  new CancelledFailure('Cancelled'),
]) {
  void it(`${error.name} is not counted, retried or given a fallback`, async () => {
    let runs = 0;
    const work = () => (runs++, Promise.reject(error));
    await assert.rejects(breaker.execute(work, eager), (given) => given === error);
    assert.deepEqual([runs, breaker.stats().failures], [1, 0]);
  });
}

counts([
  [
    "an SDK's RateLimitError, which has the name of BullMQ's",
    /RateLimitError/,
    () => Promise.reject(new OpenAI.RateLimitError(429, {}, 'Slow down', new Headers())),
  ],
]);

void it('twenty jobs that put themselves off leave the circuit closed for five healthy ones', async () => {
  const connection = { host: redis.host, port: redis.port };
  const queue = new Queue('orders', { connection });
  async function process(job, token) {
    if (job.name === 'healthy') return 'done';
    await job.moveToDelayed(Date.now() + 3_600_000, token);
    throw new DelayedError();
  }
  const worker = new Worker('orders', (job, token) => breaker.execute(() => process(job, token), eager), {
    connection,
  });
  try {
    for (let job = 0; job < 25; job++) await queue.add(job < 20 ? 'early' : 'healthy', {});
    await eventually(async () => (await queue.getCompletedCount()) >= 5);
    const results = (await queue.getCompleted()).map(({ returnvalue }) => returnvalue);
    assert.deepEqual([results, await queue.getDelayedCount()], [Array(5).fill('done'), 20]);
  } finally {
    await Promise.all([worker.close(), queue.close()]);
  }
});
