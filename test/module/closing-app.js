// Closes an app that has work of every kind pending, and prints what became of it. Nothing here ends the process.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';

const [url] = process.argv.slice(2);
const ownClient = url && new Redis(url);
const options = {
  storage: ownClient && new RedisStorage(ownClient, { namespace: 'closing', timeout: '20s' }),
  limits: { api: { rate: '1/h' } },
  breakers: { down: { minimumCalls: 1, openFor: '1h' }, stuck: { timeout: '1h' } },
};

class AppModule {}
Module({ imports: [LimitModule.forRoot(options)] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
const limiter = app.get(RateLimiters).get('api');
const [down, stuck] = ['down', 'stuck'].map((name) => app.get(CircuitBreakers).get(name));

await down.execute(() => Promise.reject(new Error('down'))).catch(() => {});
void stuck.execute(() => new Promise(() => {}));
await limiter.override({ burst: 1 }, '1h');
await limiter.acquire('a');
const waiters = [1, 2, 3].map(() => limiter.acquire('a').catch(({ code }) => code));
const report = {
  circuit: down.state,
  hoursReserved: Math.round((await limiter.peek('a')).resetAfterMs / 3_600_000),
};

await app.close();
report.waiters = await Promise.all(waiters);
report.ownClient = await ownClient?.ping();
await ownClient?.quit();

// It holds nothing itself, so it fires only if something else is still holding the process after a second.
const straggling = () => (report.stragglers = process.getActiveResourcesInfo());
setTimeout(() => setTimeout(straggling, 100).unref(), 900).unref();
process.on('exit', () => console.log(JSON.stringify(report)));
