// One replica of the app in docs/guides/stream-from-a-model.md. Its arguments are the compiled samples.
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, RateLimiters } from 'nestjs-limit';
import { loadSamples } from './samples.js';

class ApiKeyGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = { accountId: request.headers['x-api-key'] };
    return true;
  }
}

const { AppModule } = await loadSamples(process.argv.slice(2), { ApiKeyGuard });
const app = await NestFactory.create(AppModule, { logger: ['fatal'] });
await app.listen(0, '127.0.0.1');
process.on('message', async () => {
  const { degraded } = await app.get(RateLimiters).get('streams').peek('anyone');
  process.send({ degraded, circuit: app.get(CircuitBreakers).get('provider').state });
});
process.send(await app.getUrl());
