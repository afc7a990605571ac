import { Inject, Injectable, type OnModuleInit, type Type, UseGuards } from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Server } from 'node:net';
import { log, show } from '../../log.js';
import { Shedder } from '../../shedding/shedder.js';
import { boundOn, classesOf, type Handler, type HandlerKind, kindOf, methodsOf } from '../discovery.js';
import { globalsReachGateways } from '../internals/container.js';
import { provideEnhancer } from '../internals/enhancers.js';
import type { Admissions } from './admissions.js';
import { ADMISSIONS, GateGuard, RouteSlotGuard, SlotInterceptor, UseLoadShedding } from './enhancers.js';
import { isSheddable } from './shed-route.js';

const isRoute = (handler: Handler): boolean => kindOf(handler) === 'route';

/** A class may serve several apps, as in tests. The guard belongs to none, and does nothing in one that sheds no load. */
function bindSlotGuard(handler: Handler): void {
  if (!boundOn('guards', handler).includes(RouteSlotGuard)) UseGuards(new RouteSlotGuard())(handler as Type);
}

/** Puts load shedding in front of an app's handlers. If the option is off it adds nothing, so that nothing is paid. */
@Injectable()
export class SheddingInstaller implements OnModuleInit {
  constructor(
    private readonly shedder: Shedder,
    @Inject(ADMISSIONS) admissions: Admissions,
    app: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
    private readonly modules: ModulesContainer,
  ) {
    if (!shedder.configured) return;
    // Nest adds the app's own global guards and interceptors once every provider is made, so these come first.
    app.addGlobalGuard(new GateGuard(admissions));
    const handlers = classesOf(modules).flatMap((type) =>
      methodsOf(type).filter((handler) => isSheddable(type, handler)),
    );
    if (!handlers.every(isRoute)) app.addGlobalInterceptor(new SlotInterceptor(admissions));
    for (const handler of handlers.filter(isRoute)) bindSlotGuard(handler);
    const gateways = globalsReachGateways(app) ? [] : this.relyingOnGlobals('gateway');
    if (gateways.length === 0) return;
    for (const type of gateways) UseLoadShedding()(type);
    provideEnhancer(modules, new GateGuard(admissions));
    provideEnhancer(modules, new SlotInterceptor(admissions));
  }

  onModuleInit(): void {
    const { shedder } = this;
    if (!shedder.configured) return;
    const server: Server | undefined = this.adapterHost.httpAdapter?.getHttpServer();
    server?.on('connection', () => shedder.gate.noteConnection());

    for (const { name } of server ? this.relyingOnGlobals('microservice') : []) {
      log.warn(
        `Load shedding covers ${show(name)} only if connected with inheritAppConfig. To be sure, add @UseLoadShedding() to the class`,
      );
    }
  }

  private relyingOnGlobals(kind: HandlerKind): Type[] {
    const reliesOnGlobals = (type: Type): boolean =>
      methodsOf(type).some(
        (handler) =>
          kindOf(handler) === kind &&
          isSheddable(type, handler) &&
          !boundOn('guards', type, handler).includes(GateGuard),
      );
    return classesOf(this.modules).filter(reliesOnGlobals);
  }
}
