import { deepEqual } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get, Inject } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { CircuitBreakers, LimitModule } from 'nestjs-limit';
import { GLOBAL_GUARD, moduleOf, retryOnce, serve } from './apps.js';

@Controller()
class Orders {
  @Inject(CircuitBreakers) breakers;

  @Get() list() {
    return retryOnce(this.breakers);
  }
}

void it("serves waits and retries during Terminus's grace period", async () => {
  let announce;
  const isShuttingDown = new Promise((resolve) => (announce = resolve));
  const imports = [
    LimitModule.forRoot({
      limits: { default: { rate: '20/s', burst: 1, maxWait: '1s' } },
      breakers: { flaky: {} },
    }),
    TerminusModule.forRoot({ gracefulShutdownTimeoutMs: 3000 }),
  ];
  const providers = [GLOBAL_GUARD, { provide: 'hooks', useValue: { onModuleDestroy: announce } }];
  const { app, get } = await serve(moduleOf({ imports, providers, controllers: [Orders] }));

  // What Nest's signal handler does, short of ending the process.
  const closed = (app.close as (signal: string) => Promise<void>)('SIGTERM');
  await isShuttingDown;
  deepEqual(await Promise.all([get(), get(), get()]), [200, 200, 200]);
  await closed;
});
