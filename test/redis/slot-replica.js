// One replica that takes and holds slots, on the built package. It runs the commands that its parent sends.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { setTimeout as sleep } from 'node:timers/promises';
import { LimitModule, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';

const { url, namespace, limits } = JSON.parse(process.argv[2]);
const storage = new RedisStorage(url, { namespace, timeout: '20s' });
class AppModule {}
Module({ imports: [LimitModule.forRoot({ storage, limits, onStorageError: 'deny' })] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
const take = (name, key) => app.get(RateLimiters).get(name).take(key);
const now = () => Number(process.hrtime.bigint()) / 1e6;

const commands = {
  /** Takes a slot of each key, and never releases it. */
  hold: (name, keys) => Promise.all(keys.map(async (key) => (await take(name, key)).allowed)),

  /** Asks for all the slots at once, and gives when each was held, on the machine's one clock. */
  work: (name, count, holdMs) =>
    Promise.all(
      Array.from({ length: count }, async () => {
        const { allowed, release } = await take(name, 'key');
        const from = now();
        await sleep(holdMs);
        const until = now();
        await release();
        return { allowed, from, until };
      }),
    ),

  close: () => app.close().then(() => 'closed'),
};

process.on('message', async ([command, ...args]) => process.send(await commands[command](...args)));
process.send('ready');
