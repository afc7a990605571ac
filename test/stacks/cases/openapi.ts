import { deepEqual } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { LimitModule, SkipRateLimit } from 'nestjs-limit';
import { addRateLimits } from 'nestjs-limit/swagger';
import { GLOBAL_GUARD, moduleOf, serve } from './apps.js';

@Controller('orders')
class Orders {
  @Get(':id') find() {}
  @Get() @SkipRateLimit() list() {}
}

void it('adds a 429 to the limited operations of an OpenAPI document', async () => {
  const imports = [LimitModule.forRoot({ limits: { default: { rate: '2/h' } } })];
  const { app } = await serve(
    moduleOf({ imports, controllers: [Orders], providers: [GLOBAL_GUARD] }),
    (app) => app.setGlobalPrefix('api'),
  );
  const { paths } = addRateLimits(app, SwaggerModule.createDocument(app, new DocumentBuilder().build()));
  deepEqual(
    ['/api/orders/{id}', '/api/orders'].map((path) => Object.keys(paths[path].get!.responses)),
    [['200', '429'], ['200']],
  );
});
