import { Module, type NestModule } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Server } from 'node:net';
import { classesOf, kindOf, methodsOf } from '../discovery.js';
import { NO_CONFIG } from '../internals/container.js';
import { provideEnhancer } from '../internals/enhancers.js';
import { EarlyRefusal } from './early-refusal.js';
import { SheddingEnhancer, UseLoadShedding } from './enhancer.js';
import { ShedRequests } from './shed-requests.js';
import { isSheddable } from './shed-route.js';

/** Puts load shedding in front of an app's handlers. If the option is off it adds nothing, so that nothing is paid. */
@Module({})
export class LimitSheddingModule implements NestModule {
  private readonly earlyRefusal: EarlyRefusal;

  constructor(
    private readonly requests: ShedRequests,
    private readonly adapterHost: HttpAdapterHost,
    modules: ModulesContainer,
    app: ApplicationConfig = NO_CONFIG,
  ) {
    this.earlyRefusal = new EarlyRefusal(requests, app);
    if (!requests.shedder.configured) return;
    const enhancer = new SheddingEnhancer(requests);
    const sites = classesOf(modules).flatMap((type) =>
      methodsOf(type)
        .filter((handler) => isSheddable(type, handler))
        .map((handler) => ({ type, handler, kind: kindOf(handler) })),
    );
    // Nest adds the app's own global guards and interceptors once every provider is made, so these come first.
    app.addGlobalGuard(enhancer);
    if (sites.some(({ kind }) => kind !== 'route')) app.addGlobalInterceptor(enhancer);
    provideEnhancer(modules, enhancer);
    for (const { type, handler, kind } of sites) {
      if (kind === 'route') this.earlyRefusal.add({ type, handler });
      // Global enhancers miss a gateway before Nest 12, and a hybrid app's microservice without `inheritAppConfig`.
      if (kind === 'gateway' || kind === 'microservice') UseLoadShedding()(type);
    }
  }

  /** Nest calls it for an HTTP app, behind the body parser and ahead of the routes. */
  configure(): void {
    const { shedder } = this.requests;
    const { httpAdapter } = this.adapterHost;
    if (!shedder.configured) return;
    const server: Server = httpAdapter.getHttpServer();
    server.on('connection', () => shedder.gate.noteConnection());
    this.earlyRefusal.install(httpAdapter);
  }
}
