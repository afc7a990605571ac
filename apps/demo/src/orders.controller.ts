import { Controller, Get, Post, UseGuards } from '@nestjs/common';
import { Priority, RateLimit, Throttle } from 'nestjs-limit';
import { type Payment, PaymentsService } from './payments.service.js';
import { type Quote, type Stock, WarehouseService } from './warehouse.service.js';

@Controller('orders')
@UseGuards(Throttle)
export class OrdersController {
  private lastOrder = 0;

  constructor(
    private readonly payments: PaymentsService,
    private readonly warehouse: WarehouseService,
  ) {}

  @Post()
  @RateLimit('checkout')
  @Priority('critical')
  create(): Promise<Payment> {
    return this.payments.charge(++this.lastOrder);
  }

  @Get('quote')
  @RateLimit('quotes')
  quote(): Promise<Quote> {
    return this.warehouse.quote();
  }

  // With no @RateLimit, the limit named `default` applies.
  @Get('stock')
  stock(): Promise<Stock> {
    return this.warehouse.stock();
  }
}
