import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, type INestApplication, Module, Param, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CurrentRequest, LimitModule, type LimitRequest, RateLimit, Throttle } from 'nestjs-limit';

export interface Price {
  item: string;
  price: number;
  /** What was left of the shop's deadline when the request got here. */
  timeLeftMs: number;
}

@Controller('prices')
@UseGuards(Throttle)
class PricingController {
  constructor(private readonly request: CurrentRequest) {}

  /** An antique takes longer to price than anyone waits. The signal ends that work when the shop's client gives up. */
  @Get(':item')
  @RateLimit({ rate: '2/min', key: ({ params }: LimitRequest) => params.item })
  async price(@Param('item') item: string): Promise<Price> {
    const { remainingMs, signal } = this.request;
    await sleep(item.startsWith('antique') ? 10_000 : 5, undefined, { signal });
    return { item, price: 19.95, timeLeftMs: Math.round(remainingMs) };
  }
}

@Module({
  imports: [LimitModule.forRoot({ trustProxy: 0, propagation: { trust: ['loopback'] } })],
  controllers: [PricingController],
})
class PricingModule {}

/** Starts a second Nest service of the shop's own, on a free port. */
export async function startPricing(): Promise<INestApplication> {
  const app = await NestFactory.create(PricingModule);
  await app.listen(0, '127.0.0.1');
  return app;
}
