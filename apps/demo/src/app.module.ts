import { type DynamicModule, Module } from '@nestjs/common';
import { LimitModule } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { AccountsController } from './accounts.controller.js';
import { CatalogController } from './catalog.controller.js';
import { withPlans } from './limit.options.js';
import { OrdersController } from './orders.controller.js';
import { PartnersClient } from './partners.client.js';
import { PaymentsService } from './payments.service.js';
import { PlansModule, PlansService } from './plans.service.js';
import { PricesController, PRICING_URL } from './prices.controller.js';
import { WarehouseService } from './warehouse.service.js';

@Module({
  imports: [
    LimitModule.forRootAsync({ imports: [PlansModule], inject: [PlansService], useFactory: withPlans }),
    // The demo listens on loopback alone. A real app gives `authorize` here.
    LimitDashboardModule.register({ path: 'limits', unprotected: true, showKeys: true }),
  ],
  controllers: [OrdersController, AccountsController, CatalogController, PricesController],
  providers: [PaymentsService, WarehouseService],
})
export class AppModule {
  static register(partnersUrl: string, pricingUrl: string): DynamicModule {
    return {
      module: AppModule,
      providers: [
        { provide: PartnersClient, useValue: new PartnersClient(partnersUrl) },
        { provide: PRICING_URL, useValue: pricingUrl },
      ],
    };
  }
}
