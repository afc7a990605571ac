import { deepStrictEqual } from 'node:assert';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreaker } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { AppModule } from './example.js';

@Injectable()
class Stock {
  @CircuitBreaker({ fallback: () => 0 })
  async count(): Promise<number> {
    throw new Error('The warehouse is down');
  }
}

@Module({
  imports: [AppModule, LimitDashboardModule.register({ path: 'limits', unprotected: true })],
  providers: [Stock],
})
class RootModule {}

/** Runs the README's first example against a prices service that answers once and then fails. */
export async function checkExample(): Promise<void> {
  let calls = 0;
  const prices = createServer((_, response) => {
    response.writeHead(++calls === 1 ? 200 : 500).end('{"prices":[7]}');
  }).listen(0, '127.0.0.1');
  await once(prices, 'listening');
  process.env.PRICES_URL = `http://127.0.0.1:${(prices.address() as AddressInfo).port}`;
  const app = await NestFactory.create(RootModule, { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  try {
    const answers = [];
    for (let request = 0; request < 6; request++) {
      const response = await fetch(`${url}/prices`);
      answers.push(response.ok ? await response.text() : response.status);
    }
    const fallback = '{"prices":[],"stale":true}';
    deepStrictEqual(answers, ['{"prices":[7]}', fallback, fallback, fallback, fallback, 429]);
    deepStrictEqual(calls, 3);
    deepStrictEqual(await app.get(Stock).count(), 0);

    const page = await fetch(`${url}/limits`);
    const script = /<script[^>]* src="([^"]+)"/.exec(await page.text())![1];
    deepStrictEqual((await fetch(new URL(script, page.url))).status, 200);
  } finally {
    await app.close();
    prices.close();
  }
}
