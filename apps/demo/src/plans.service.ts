import { Injectable, Module } from '@nestjs/common';

export interface Plan {
  exports: number;
  billedFrom: string;
}

const PLANS = new Map<string, Plan>([
  ['ada', { exports: 2, billedFrom: '2026-01-15' }],
  ['grace', { exports: 1000, billedFrom: '2026-01-31' }],
]);

/** Stands in for the table of customers' plans. */
@Injectable()
export class PlansService {
  async of(account: string): Promise<Plan | undefined> {
    return PLANS.get(account);
  }
}

@Module({ providers: [PlansService], exports: [PlansService] })
export class PlansModule {}
