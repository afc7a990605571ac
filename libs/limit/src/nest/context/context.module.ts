import {
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  Inject,
  Module,
  type NestInterceptor,
  type NestModule,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import { defer, Observable } from 'rxjs';
import { Runtime } from '../../runtime.js';
import { mayMissGlobals, type Member, membersOf } from '../discovery.js';
import { NO_CONFIG } from '../internals/container.js';
import { aroundHandlers, bindGlobalGuardFirst, provideEnhancer } from '../internals/enhancers.js';
import { bindFirst, bindLast } from '../internals/metadata.js';
import { keepContextOverClients } from '../internals/microservices.js';
import { RelayedExceptionFilter } from '../limit-exception.filter.js';
import { deadlineOn } from './deadline.decorator.js';
import { Propagation } from './propagation.js';
import { servedOf } from './served-request.js';

/** Nest asks the filter that is bound first last. */
const RELAY = new RelayedExceptionFilter();

/** Once it is bound on a class, Nest makes it for each later app that has the class, with or without the library. */
class ContextEnhancer implements CanActivate, NestInterceptor {
  constructor(@Optional() @Inject(Propagation) private readonly propagation?: Propagation) {}

  /** Opens a request's context, ahead of every other guard. */
  canActivate(execution: ExecutionContext): boolean | Promise<never> {
    return this.propagation?.request(execution)?.check() ?? true;
  }

  /** Runs an event's handler within its context. It comes behind all else, as an event may be held for hours. */
  intercept(execution: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    const answers = defer(() => next.handle());
    return defer(() => this.propagation?.event(execution)?.observe(answers) ?? answers);
  }
}

/** Puts a context around an app's handlers. With no `propagation` and no `@Deadline`, no request pays for it. */
@Module({})
export class LimitContextModule implements NestModule, OnModuleInit {
  private readonly members: readonly Member[];
  private readonly covered: readonly Member[];

  constructor(
    private readonly propagation: Propagation,
    private readonly adapterHost: HttpAdapterHost,
    { requests }: Runtime,
    modules: ModulesContainer,
    app: ApplicationConfig = NO_CONFIG,
  ) {
    this.members = membersOf(modules);
    this.covered = this.members.filter(({ type, handler }) => propagation.covers(type, handler));
    app.addGlobalFilter(RELAY);
    for (const { type } of this.members.filter(mayMissGlobals)) bindFirst('filters', RELAY, type);
    if (this.covered.length === 0) return;

    const enhancer = new ContextEnhancer(propagation);
    bindGlobalGuardFirst(app, enhancer);
    provideEnhancer(modules, enhancer);
    for (const { type } of this.covered.filter(mayMissGlobals)) bindFirst('guards', ContextEnhancer, type);
    // Another library's kind of handler is treated as an event's.
    for (const { handler, kind } of this.covered)
      if (kind === 'microservice' || kind === undefined) bindLast('interceptors', ContextEnhancer, handler);
    aroundHandlers((host, call) => {
      const served = servedOf(host);
      return served?.execution ? served.handle(call) : call();
    });
    // From Nest 12, a microservice's guards can be put in the context too.
    app.registerPreRequestHook?.((execution, next) => {
      const context = propagation.request(execution)?.context;
      return new Observable((client) => requests.run(context, () => next().subscribe(client)));
    });
  }

  /** Nest calls it behind the body parser and `app.use()`, which may lose an async context, and ahead of modules' middleware. */
  configure(): void {
    const { propagation } = this;
    if (!propagation.settings) return;
    const { httpAdapter } = this.adapterHost;
    // Until its handler is known, a request has the longest time of any.
    const longestMs = this.members
      .map(({ type, handler, kind }) => propagation.durationOf(kind && deadlineOn(type, handler)))
      .reduce((a, b) => Math.max(a, b), propagation.durationOf(undefined));
    const server: Server = httpAdapter.getHttpServer();
    server.prependListener('request', (request) => propagation.callers.noteArrival(request));
    const enter = (request: IncomingMessage, response: ServerResponse, next: () => void): void =>
      propagation.enter(request, response, longestMs, next);
    const hook = (
      request: { raw: IncomingMessage },
      reply: { raw: ServerResponse },
      next: () => void,
    ): void => enter(request.raw, reply.raw, next);
    // Fastify with `skipMiddie` takes no middleware.
    if (httpAdapter.getInstance().use) httpAdapter.use(enter);
    else httpAdapter.getInstance().addHook('onRequest', hook);
  }

  async onModuleInit(): Promise<void> {
    if (this.covered.length > 0) await keepContextOverClients();
  }
}
