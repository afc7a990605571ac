// An app as a serverless function runs it, on the built package: each message from its parent is one request.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { LimitEvents, LimitModule, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';

async function main({ url, ...options }) {
  const storage = new RedisStorage(url, options);
  const limits = { limit: { rate: '100/day' } };
  class AppModule {}
  Module({ imports: [LimitModule.forRoot({ storage, limits, onStorageError: 'deny' })] })(AppModule);
  const app = await NestFactory.createApplicationContext(AppModule, {
    logger: ['fatal'],
    abortOnError: false,
  });
  const events = [];
  app.get(LimitEvents).storage$.subscribe(({ status }) => events.push(status));

  process.on('message', async (key) => {
    const taking = app.get(RateLimiters).get('limit').take(key);
    const { remaining, code } = await taking.catch((error) => error);
    process.send({ remaining, code, events });
  });
  process.send('ready');
}

void main(JSON.parse(process.argv[2]));
