import 'reflect-metadata';
import { afterEach } from 'node:test';
import { Module } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { type CircuitBreakers, Throttle } from 'nestjs-limit';

export { eventually } from '../../../harness/eventually.js';

/** The folder of `versions/` that this process runs on. */
export const NEST = process.env.NEST!;
export const GLOBAL_GUARD = { provide: APP_GUARD, useClass: Throttle };

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});
export const afterTest = (cleanUp: () => unknown) => void cleanUps.push(cleanUp);

export function moduleOf(metadata) {
  @Module(metadata)
  class AppModule {}
  return AppModule;
}

/** An app's options, and the warnings of the library that they collect. */
export function logged() {
  const warnings: string[] = [];
  const warn = (message, context) => context === 'LimitModule' && warnings.push(message);
  return { warnings, options: { logger: { log() {}, error() {}, warn }, abortOnError: false } };
}

/** Starts an HTTP app on a free port. `get` gives a path's status. */
export async function serve(module, prepare = (_app): unknown => undefined) {
  const { warnings, options } = logged();
  const app = await NestFactory.create(module, options);
  afterTest(() => app.close());
  await prepare(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  async function get(path = '/', headers = {}) {
    const response = await fetch(url + path, { headers: { connection: 'close', ...headers } });
    await response.arrayBuffer();
    return response.status;
  }
  return { app, warnings, url, get };
}

/** The value, or the code or message of the error. */
export const outcomeOf = (promise: Promise<unknown>) => promise.catch(({ code, message }) => code ?? message);

export async function repeat<T>(times: number, action: () => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  while (results.length < times) results.push(await action());
  return results;
}

/** A call that succeeds only when it is retried. */
export function retryOnce(breakers: CircuitBreakers) {
  let calls = 0;
  const flaky = async () => {
    if (++calls === 1) throw new Error('down');
    return 'done';
  };
  return breakers.get('flaky').execute(flaky, { retry: { attempts: 2, delay: '10ms' } });
}
