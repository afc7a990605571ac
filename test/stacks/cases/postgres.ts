import { deepEqual } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get } from '@nestjs/common';
import { LimitModule } from 'nestjs-limit';
import { PostgresStorage } from 'nestjs-limit/postgres';
import { GLOBAL_GUARD, moduleOf, NEST, repeat, serve } from './apps.js';

@Controller()
class Orders {
  @Get() list() {}
}

void it('shares a limit on the lowest version of pg', async () => {
  const [one, two] = await repeat(2, () => {
    const storage = new PostgresStorage(process.env.POSTGRES_URL!, { namespace: NEST, timeout: '10s' });
    const imports = [LimitModule.forRoot({ storage, limits: { default: { rate: '2/h' } } })];
    return serve(moduleOf({ imports, controllers: [Orders], providers: [GLOBAL_GUARD] }));
  });

  deepEqual([await one.get(), await two.get(), await one.get(), await two.get()], [200, 200, 429, 429]);
});
