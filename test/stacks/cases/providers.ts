import { deepEqual } from 'node:assert/strict';
import { it } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { Scope } from '@nestjs/common';
import { ModulesContainer, REQUEST } from '@nestjs/core';
import { CircuitBreaker, LimitModule } from 'nestjs-limit';
import { moduleOf, NEST, outcomeOf, repeat, serve } from './apps.js';

const OPENING = ['down', 'CIRCUIT_OPEN'];
const start = async (...providers) =>
  (await serve(moduleOf({ imports: [LimitModule.forRoot()], providers }))).app;
const chargeTwice = (find) => repeat(2, async () => outcomeOf((await find()).charge()));

function newPayments() {
  class Payments {
    @CircuitBreaker({ minimumCalls: 1 })
    async charge() {
      throw new Error('down');
    }
  }
  return Payments;
}

// This one comes first, as the others load decorated classes.
void it('touches no factory until a class with a protected method is loaded', async () => {
  let type;
  const useFactory = () => new type();
  const app = await start({ provide: 'it', scope: Scope.REQUEST, useFactory });
  const providers = [...app.get(ModulesContainer).values()].flatMap(
    ({ providers }) => providers.get('it') ?? [],
  );
  deepEqual(
    providers.map(({ metatype }) => metatype),
    [useFactory],
  );

  type = newPayments();
  deepEqual(await chargeTwice(() => app.resolve('it')), OPENING);
});

const SCOPES = {
  singleton: {},
  transient: { scope: Scope.TRANSIENT },
  'request-scoped': { scope: Scope.REQUEST },
  'request-dependent': { inject: [REQUEST] },
};

for (const [name, scope] of Object.entries(SCOPES)) {
  void it(`protects what a ${name} factory gives`, async () => {
    const type = newPayments();
    const app = await start({ provide: 'it', ...scope, useFactory: () => new type() });
    deepEqual(await chargeTwice(() => app.resolve('it')), OPENING);
  });

  // This version cannot tell when a factory that is already running has finished.
  if (NEST === 'nest10-lowest') continue;
  void it(`protects what a slow ${name} factory gives, before another factory gets it`, async () => {
    const type = newPayments();
    const app = await start(
      { provide: 'user', inject: ['it'], useFactory: (payments) => chargeTwice(() => payments) },
      { provide: 'it', ...scope, useFactory: () => setTimeout(20, new type()) },
    );
    deepEqual(await app.resolve('user'), OPENING);
  });
}
