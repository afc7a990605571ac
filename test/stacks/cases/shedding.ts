import { deepEqual } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get } from '@nestjs/common';
import { LimitModule, Priority, SkipLoadShedding } from 'nestjs-limit';
import { eventually, moduleOf, serve } from './apps.js';

@Controller()
class Reports {
  @Get() @Priority('low') render() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
  }
  @Get('health') @SkipLoadShedding() health() {}
}

void it('sheds requests that keep the event loop busy, with no guard to bind', async () => {
  const imports = [LimitModule.forRoot({ loadShedding: { maxWait: 200 } })];
  const { get } = await serve(moduleOf({ imports, controllers: [Reports] }));
  await eventually(async () => {
    const [health, ...reports] = await Promise.all([
      get('/health'),
      ...Array.from({ length: 60 }, () => get()),
    ]);
    deepEqual([health, reports.includes(503)], [200, true]);
  });
});
