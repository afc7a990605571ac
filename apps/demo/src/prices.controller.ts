import { Controller, Get, Inject, Param, UseGuards } from '@nestjs/common';
import { CircuitBreakers, Deadline, Throttle } from 'nestjs-limit';
import { protectFetch } from 'nestjs-limit/clients';

export const PRICING_URL = Symbol('PRICING_URL');

@Controller('prices')
@UseGuards(Throttle)
export class PricesController {
  private readonly fetch: typeof fetch;

  constructor(
    @Inject(PRICING_URL) private readonly pricingUrl: string,
    breakers: CircuitBreakers,
  ) {
    this.fetch = protectFetch(breakers.get('pricing'));
  }

  @Get(':item')
  @Deadline('2s')
  async price(@Param('item') item: string): Promise<unknown> {
    const response = await this.fetch(`${this.pricingUrl}/prices/${encodeURIComponent(item)}`);
    return response.json();
  }
}
