import type { Type } from '@nestjs/common';
import type { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { HandlerKind } from '../discovery.js';
import { controllersOf, hasGraphql, onRpcServer, tellsOfRpcServers } from '../internals/container.js';

/** Whether clients can reach a handler, under the guards that start-up can see. */
export type Served = 'yes' | 'maybe' | 'no';

/** Which handlers this app serves. A worker or a test may load a module, and serve none of them. */
export class Serving {
  private hasMicroservice = false;
  /** One that is connected with `deferInitialization` may be given global guards of its own. */
  private hasDeferred = false;

  constructor(
    private readonly modules: ModulesContainer,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    onRpcServer(modules, (server) => {
      this.hasMicroservice = true;
      queueMicrotask(() => (this.hasDeferred ||= !Object(server).getHandlers?.().size));
    });
  }

  of(type: Type, kind: HandlerKind): Served {
    const { modules, hasMicroservice } = this;
    const isHttp = Boolean(this.adapterHost.httpAdapter);
    const unseen = tellsOfRpcServers(modules) ? 'no' : 'maybe';
    if (kind === 'gateway') return isHttp || hasMicroservice ? 'yes' : unseen;
    if (kind === 'resolver' || kind === 'field') return isHttp && hasGraphql(modules) ? 'yes' : 'no';
    if (!controllersOf(modules).includes(type)) return 'no';
    if (kind === 'route') return isHttp ? 'yes' : 'no';
    if (hasMicroservice) return isHttp && this.hasDeferred ? 'maybe' : 'yes';
    // An HTTP app can connect one after it has started.
    return isHttp ? 'maybe' : unseen;
  }
}
