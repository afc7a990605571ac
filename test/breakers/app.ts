import { afterEach, jest } from '@jest/globals';
import { Logger, type ModuleMetadata } from '@nestjs/common';
import { Test, type TestingModuleBuilder } from '@nestjs/testing';
import { isObservable, lastValueFrom } from 'rxjs';
import { CircuitBreakers, LimitEvents, LimitModule, type LimitModuleOptions } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';

export const DOWN = new Error('The dependency is down');
/** What four calls to a dead dependency give, under the default breaker of these apps. */
export const OPENING = [DOWN, DOWN, DOWN, 'CIRCUIT_OPEN'];

const opened: { close(): Promise<void> }[] = [];

afterEach(async () => {
  jest.restoreAllMocks();
  for (const app of opened.splice(0)) await app.close();
});

/** A testing module that closes after the test. */
export async function compile(builder: TestingModuleBuilder) {
  const module = await builder.compile();
  module.useLogger(false);
  opened.push(module);
  return module;
}

/** An app on a manual clock, not yet initialised, whose circuits open after three failures, for ten seconds. */
export async function appOf({ imports = [], ...metadata }: ModuleMetadata, options: LimitModuleOptions = {}) {
  const clock = new ManualClock();
  const breakers = { default: { minimumCalls: 3, openFor: '10s' }, ...options.breakers };
  const limitModule = LimitModule.forRoot({ ...options, clock, breakers });
  const app = await compile(Test.createTestingModule({ ...metadata, imports: [...imports, limitModule] }));
  const types: string[] = [];
  app.get(LimitEvents).calls$.subscribe(({ type }) => types.push(type));
  return { app, clock, types, breakers: app.get(CircuitBreakers) };
}

async function fastify() {
  const { FastifyAdapter } = await import('@nestjs/platform-fastify');
  return new FastifyAdapter({ forceCloseConnections: true });
}

/** The same, listening on loopback. */
export async function serverOf(
  platform: string,
  metadata: ModuleMetadata,
  options?: LimitModuleOptions,
  prepare?: (platform: any) => void,
) {
  const rig = await appOf(metadata, options);
  const settings = { logger: false as const, forceCloseConnections: true };
  const server =
    platform === 'Fastify'
      ? rig.app.createNestApplication(await fastify(), settings)
      : rig.app.createNestApplication(settings);
  opened.splice(opened.indexOf(rig.app), 1, server);
  prepare?.(server.getHttpAdapter().getInstance());
  await server.listen(0, '127.0.0.1');
  const url = await server.getUrl();
  const get = (path: string, init?: RequestInit) => fetch(url + path, init);

  async function statuses(...paths: string[]) {
    const seen: number[] = [];
    for (const path of paths) seen.push((await get(path)).status);
    return seen;
  }

  return { ...rig, server, get, statuses };
}

/** A call's last value, the code of one of the library's exceptions, or its error. */
export const resultOf = (answer): Promise<any> =>
  (isObservable(answer) ? lastValueFrom(answer) : answer).catch((error) =>
    error.policy ? error.code : error,
  );

/** The results of calls made one after the other. */
export async function resultsOf(call: () => unknown, count = 4) {
  const results: unknown[] = [];
  while (results.length < count) results.push(await resultOf(call()));
  return results;
}

/** The warnings logged from now on. */
export function captureWarnings(): string[] {
  const warnings: string[] = [];
  jest.spyOn(Logger.prototype, 'warn').mockImplementation((message) => void warnings.push(message));
  return warnings;
}
