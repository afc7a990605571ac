import 'reflect-metadata';
import { afterEach } from '@jest/globals';
import { type INestApplication, Module, type ModuleMetadata } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { type IncomingHttpHeaders, request, type RequestOptions } from 'node:http';
import { text } from 'node:stream/consumers';
import { LimitModule, type LimitModuleOptions, RateLimiters, Throttle } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';

const ADAPTERS = { Express: () => new ExpressAdapter(), Fastify: () => new FastifyAdapter() };
export type Platform = keyof typeof ADAPTERS;
export const PLATFORMS = Object.keys(ADAPTERS) as Platform[];

export const HOST = '127.0.0.1';
export const GLOBAL_GUARD = { provide: APP_GUARD, useClass: Throttle };

export interface Setup extends ModuleMetadata {
  platform?: Platform;
  adapter?: FastifyAdapter<any, any, any>;
  /** Runs before the app starts. */
  prepare?: (app: INestApplication) => unknown;
  socketPath?: string;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  body: any;
}

const cleanUps: (() => unknown)[] = [];

/** Runs after the test, last first. */
export const later = (cleanUp: () => unknown): void => void cleanUps.push(cleanUp);

afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

/** A root module on a manual clock, and a logger that keeps what the app says. */
export function assemble(
  options: LimitModuleOptions,
  { imports = [], controllers, providers }: ModuleMetadata,
) {
  const clock = new ManualClock();
  const warnings: string[] = [];
  const errors: string[] = [];
  const logger = {
    log() {},
    warn: (message, context) => context === 'LimitModule' && warnings.push(message),
    error: (message) => errors.push(String(message)),
  };

  @Module({ imports: [LimitModule.forRoot({ clock, ...options }), ...imports], controllers, providers })
  class AppModule {}

  return { AppModule, clock, warnings, errors, appOptions: { logger, abortOnError: false } };
}

/** Starts an app on loopback, and closes it after the test. */
export async function serve(options: LimitModuleOptions, setup: Setup) {
  const { platform = 'Express', adapter = ADAPTERS[platform](), prepare, socketPath } = setup;
  const { AppModule, appOptions, ...observed } = assemble(options, setup);
  const app = await NestFactory.create(AppModule, adapter, appOptions);
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  later(close);
  await prepare?.(app);
  await (socketPath
    ? app.listen((platform === 'Fastify' ? { path: socketPath } : socketPath) as string)
    : app.listen(0, HOST));
  const { port } = app.getHttpServer().address();
  const target = socketPath ? { socketPath } : { host: HOST, port };
  const limiter = (name: string) => app.get(RateLimiters).get(name);

  const send = (options: RequestOptions, body?: object) =>
    new Promise<Reply>((resolve, reject) => {
      request({ ...target, agent: false, ...options }, async (response) => {
        const { statusCode, headers } = response;
        const answer = await text(response);
        const isJson = headers['content-type']?.includes('json');
        resolve({ status: statusCode!, headers, body: isJson ? JSON.parse(answer) : answer });
      })
        .on('error', reject)
        .end(body && JSON.stringify(body));
    });
  const get = (path = '/', headers = {}, signal?: AbortSignal) => send({ path, headers, signal });

  return {
    ...observed,
    app,
    port: port as number,
    close,
    limiter,
    get,
    post: (path: string, body: object, headers = {}, signal?: AbortSignal) =>
      send(
        { method: 'POST', path, headers: { 'content-type': 'application/json', ...headers }, signal },
        body,
      ),

    /** The statuses of that many requests, one after the other. */
    statuses: async (count: number, path = '/', headers = {}) => {
      const statuses: number[] = [];
      while (statuses.length < count) statuses.push((await get(path, headers)).status);
      return statuses;
    },

    remaining: async (name: string, key = HOST) => (await limiter(name).peek(key)).remaining,

    /** Resolves once the turns reserved for the key reach that far ahead. */
    reserved: (name: string, milliseconds: number, key = HOST) =>
      eventually(async () => (await limiter(name).peek(key)).resetAfterMs === milliseconds),
  };
}

export type Server = Awaited<ReturnType<typeof serve>>;
