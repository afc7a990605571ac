import {
  type BeforeApplicationShutdown,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleDestroy,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Runtime } from '../runtime.js';
import { setDistance } from './internals/container.js';

// Nest calls a shutdown hook module by module, in an order that version 11 reversed. A module at each end of that
// order lets the library act before or after all of the app's own hooks, whichever way Nest goes.

/** The longest wait while an app shuts down, as one of its hooks may be awaiting the caller. */
const LONGEST_WAIT_MS = 30_000;

/** Which of an app's two hook modules Nest calls first. */
export class ShutdownOrder {
  private first?: ShutdownHooks;

  isFirst(hooks: ShutdownHooks): boolean {
    return (this.first ??= hooks) === hooks;
  }
}

abstract class ShutdownHooks implements OnModuleDestroy, BeforeApplicationShutdown, OnApplicationShutdown {
  constructor(
    @Inject(Runtime) private readonly runtime: Runtime,
    @Inject(ShutdownOrder) private readonly order: ShutdownOrder,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest sorts modules by their distance from the root.
    setDistance(modules, new.target, this instanceof LimitInnerHooksModule ? Infinity : -Infinity);
  }

  /** The server serves on through this hook and the next, for as long as Terminus or the like makes them last. */
  onModuleDestroy(): void {
    if (this.order.isFirst(this)) this.runtime.waits.allowUpTo(LONGEST_WAIT_MS);
  }

  /** The server closes next, and would wait for the requests that are held. */
  beforeApplicationShutdown(): void {
    if (this.order.isFirst(this)) return;
    this.runtime.waits.close();
    this.runtime.backlog.close();
  }

  /** The server has closed. The app's hooks may still flush through a limiter or a breaker. */
  async onApplicationShutdown(): Promise<void> {
    if (!this.order.isFirst(this)) return this.runtime.stop();
    this.runtime.waits.allowUpTo(LONGEST_WAIT_MS);
    await this.runtime.handOver();
  }
}

@Module({})
class LimitInnerHooksModule extends ShutdownHooks {}

@Module({})
class LimitOuterHooksModule extends ShutdownHooks {}

export const SHUTDOWN_MODULES = [LimitInnerHooksModule, LimitOuterHooksModule];
