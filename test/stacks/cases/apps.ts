import 'reflect-metadata';
import { deepEqual, match } from 'node:assert/strict';
import { afterEach } from 'node:test';
import { Module } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { type CircuitBreakers, Throttle } from 'nestjs-limit';

export { eventually } from '../../../harness/eventually.js';

/** The folder of `versions/` that this process runs on. */
export const NEST = process.env.NEST!;
export const GLOBAL_GUARD = { provide: APP_GUARD, useClass: Throttle };

const cleanUps: (() => unknown)[] = [];
/** Whatever has been logged as an error, by anyone. A test fails unless it takes each line. */
const errors: string[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
  deepEqual(errors.splice(0), []);
});
export const afterTest = (cleanUp: () => unknown) => void cleanUps.push(cleanUp);

/** Takes the errors that have been logged, which must all be of this kind, and gives their number. */
export function takeErrors(expected: RegExp): number {
  for (const line of errors) match(line, expected);
  return errors.splice(0).length;
}

export function moduleOf(metadata) {
  @Module(metadata)
  class AppModule {}
  return AppModule;
}

/** An app's options, and the warnings of the library that they collect. */
export function logged() {
  const warnings: string[] = [];
  const warn = (message, context) => context === 'LimitModule' && warnings.push(message);
  const error = (message) => errors.push(String(message?.message ?? message));
  return { warnings, options: { logger: { log() {}, error, warn }, abortOnError: false } };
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
