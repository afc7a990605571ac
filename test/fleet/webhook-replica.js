// The samples of docs/guides/send-webhooks.md as a replica, for processes.js. The test has compiled them.
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitStorage } from 'nestjs-limit';

let app, sender, admin;

const methods = {
  async start(folder, redisUrl) {
    process.env.REDIS_URL = redisUrl;
    const { AppModule, WebhookSender } = await import(`${folder}/0.js`);
    const { WebhookAdmin } = await import(`${folder}/1.js`);
    app = await NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
    sender = app.get(WebhookSender);
    admin = new WebhookAdmin(app.get(CircuitBreakers));
  },
  deliver: (url, id = 'one') => sender.deliver({ id, url, body: '{}' }),
  pausedHosts: () => admin.pausedHosts(),
  resume: (host) => admin.resume(host),
  report: (host) => app.get(CircuitBreakers).get('webhooks', host).fleetStats(),
  isConnected: () => app.get(LimitStorage).fleet.byKey.reachable,
};

process.on('message', ({ id, method, args }) =>
  Promise.resolve(methods[method](...args)).then(
    (result) => process.send({ id, result }),
    (error) => process.send({ id, error: error.stack }),
  ),
);
