import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';
import { startPartners } from './partners.server.js';
import { startPricing } from './pricing.server.js';
import { accountsTour, chainTour, overloadTour, tour } from './tour.js';

const port = Number(process.env.PORT ?? 3000);
const partnersUrl = process.env.PARTNERS_URL ?? (await startPartners(port + 1)).url;
const pricing = await startPricing();

const app = await NestFactory.create(AppModule.register(partnersUrl, await pricing.getUrl()));
await app.enableShutdownHooks().listen(port, '127.0.0.1');

if (process.env.NODE_ENV !== 'production') {
  const url = await app.getUrl();
  console.log(`\nThe demo is running, with its dashboard at ${url}/limits`);
  console.log(
    `Try these in another terminal:\n${tour(url, partnersUrl)}${accountsTour(url)}${chainTour(url)}${overloadTour(url)}`,
  );
}
