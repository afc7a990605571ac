import { Module, type NestModule, type OnModuleInit, type Type } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { Observable } from 'rxjs';
import { Runtime } from '../../runtime.js';
import { classesOf, type Handler, kindOf, methodsOf } from '../discovery.js';
import { NO_CONFIG } from '../internals/container.js';
import { aroundMessages, bindGlobalFirst, provideEnhancer } from '../internals/enhancers.js';
import { bindFirst, bindLast } from '../internals/metadata.js';
import { keepContextOverClients } from '../internals/rpc-clients.js';
import { RelayedExceptionFilter } from '../limit-exception.filter.js';
import { deadlineOn } from './deadline.decorator.js';
import { EventEnhancer, RequestEnhancer } from './enhancers.js';
import { Propagation } from './propagation.js';

type Raw<T> = { readonly raw: T };

interface Site {
  readonly type: Type;
  readonly handler: Handler;
}

/** Nest asks the filter that is bound first last. */
const RELAY = new RelayedExceptionFilter();

/** Puts a context around an app's handlers. With no `propagation` and no `@Deadline`, no request pays for it. */
@Module({})
export class LimitContextModule implements NestModule, OnModuleInit {
  private readonly methods: readonly Site[];
  private readonly isActive: boolean;

  constructor(
    private readonly propagation: Propagation,
    private readonly adapterHost: HttpAdapterHost,
    { requests }: Runtime,
    modules: ModulesContainer,
    app: ApplicationConfig = NO_CONFIG,
  ) {
    this.methods = classesOf(modules).flatMap((type) =>
      methodsOf(type).map((handler) => ({ type, handler })),
    );
    app.addGlobalFilter(RELAY);
    for (const { type } of this.methods.filter(missesGlobals)) bindFirst('filters', RELAY, type);
    const covered = this.methods.filter(({ type, handler }) => propagation.covers(type, handler));
    this.isActive = covered.length > 0;
    if (!this.isActive) return;

    const enhancer = new RequestEnhancer(propagation);
    bindGlobalFirst(app, enhancer);
    provideEnhancer(modules, enhancer);
    provideEnhancer(modules, new EventEnhancer(propagation));
    for (const site of covered) bindOn(site);
    // The app's own guards come before any interceptor.
    aroundMessages(app, (execution, next) => {
      const context = propagation.request(execution)?.context;
      return new Observable((client) => requests.run(context, () => next().subscribe(client)));
    });
  }

  /** Nest calls it behind the body parser and `app.use()`, which may lose an async context, and ahead of modules' middleware. */
  configure(): void {
    const { propagation } = this;
    if (!propagation.settings) return;
    const { httpAdapter } = this.adapterHost;
    const longestMs = this.methods
      .filter(({ handler }) => kindOf(handler))
      .reduce(
        (most, { type, handler }) => Math.max(most, deadlineOn(type, handler)?.durationMs ?? 0),
        propagation.durationOf(undefined),
      );
    const server: Server = httpAdapter.getHttpServer();
    server.prependListener('request', (request) => propagation.callers.noteArrival(request));
    const enter = (request: IncomingMessage, response: ServerResponse, next: () => void): void =>
      propagation.enter(request, response, longestMs, next);
    const instance = httpAdapter.getInstance();
    // Fastify with `skipMiddie` takes no middleware.
    if (instance.use) httpAdapter.use(enter);
    else
      instance.addHook(
        'onRequest',
        (request: Raw<IncomingMessage>, reply: Raw<ServerResponse>, next: () => void) =>
          enter(request.raw, reply.raw, next),
      );
  }

  async onModuleInit(): Promise<void> {
    if (this.isActive) await keepContextOverClients();
  }
}

/** Global enhancers miss a gateway before Nest 12, and a hybrid app's microservice without `inheritAppConfig`. */
const missesGlobals = ({ handler }: Site): boolean => ['gateway', 'microservice'].includes(kindOf(handler)!);

function bindOn(site: Site): void {
  const { type, handler } = site;
  const kind = kindOf(handler);
  if (missesGlobals(site)) {
    bindFirst('guards', RequestEnhancer, type);
    bindFirst('interceptors', RequestEnhancer, type);
  }
  if (kind === 'microservice' || kind === undefined) bindLast('interceptors', EventEnhancer, handler);
}
