import { Module, type NestModule } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { Configuration } from '../../config/environments.js';
import { Runtime } from '../../runtime.js';
import { LoadShedding } from '../../shedding/load-shedding.js';
import { Shedder } from '../../shedding/shedder.js';
import { mayMissGlobals, membersOf } from '../discovery.js';
import { type BeforeBody, beforeExpressBody, beforeFastifyBody } from '../internals/before-body.js';
import { NO_CONFIG } from '../internals/container.js';
import { provideEnhancer } from '../internals/enhancers.js';
import type { HttpResponse } from '../transports/http-response.js';
import { refuseEarly } from './early-refusal.js';
import { SheddingEnhancer, UseLoadShedding } from './enhancer.js';
import { isSheddable, ShedRequests } from './shed-requests.js';

export const SHEDDING_PROVIDERS = [
  {
    provide: Shedder,
    inject: [Runtime, Configuration],
    useFactory: (runtime: Runtime, { settings }: Configuration) =>
      new Shedder(runtime, settings.loadShedding),
  },
  { provide: LoadShedding, useExisting: Shedder },
  ShedRequests,
];

/** Puts load shedding in front of an app's handlers. If the option is off it adds nothing, so that nothing is paid. */
@Module({})
export class LimitSheddingModule implements NestModule {
  private readonly beforeBody?: BeforeBody<HttpResponse>;

  constructor(
    private readonly requests: ShedRequests,
    private readonly adapterHost: HttpAdapterHost,
    modules: ModulesContainer,
    app: ApplicationConfig = NO_CONFIG,
  ) {
    if (!requests.shedder.configured) return;
    const enhancer = new SheddingEnhancer(requests);
    const sites = membersOf(modules).filter(({ type, handler }) => isSheddable(type, handler));
    const routes = sites.filter(({ kind }) => kind === 'route');
    this.beforeBody = refuseEarly(requests, app, routes);
    // Nest adds the app's own global guards and interceptors once every provider is made, so these come first.
    app.addGlobalGuard(enhancer);
    if (routes.length < sites.length) app.addGlobalInterceptor(enhancer);
    provideEnhancer(modules, enhancer);
    for (const { type } of sites.filter(mayMissGlobals)) UseLoadShedding()(type);
  }

  /** Nest calls it for an HTTP app, behind the body parser and ahead of the routes. */
  configure(): void {
    if (!this.beforeBody) return;
    const { httpAdapter } = this.adapterHost;
    httpAdapter.getHttpServer().on('connection', () => this.requests.shedder.gate.noteConnection());
    if (httpAdapter.getType() === 'express') beforeExpressBody(httpAdapter, this.beforeBody);
    if (httpAdapter.getType() === 'fastify') beforeFastifyBody(httpAdapter, this.beforeBody);
  }
}
