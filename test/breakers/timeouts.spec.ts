import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { NEVER, Observable } from 'rxjs';
import { CallSignal, CircuitBreaker, CircuitBreakers, LimitModule } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { appOf, compile, resultOf, resultsOf } from './app.js';

const hang = () => new Promise(() => {});

afterEach(() => void jest.useRealTimers());

/** A breaker on the real clock. */
async function breakerOf(api: object) {
  const app = await compile(
    Test.createTestingModule({ imports: [LimitModule.forRoot({ breakers: { api } })] }),
  );
  return app.get(CircuitBreakers).get('api');
}

describe('a dependency that hangs', () => {
  it("opens its circuit under its callers' AbortSignal.timeout", async () => {
    const breaker = await breakerOf({ minimumCalls: 3 });
    const heed = ({ signal }) => once(signal, 'abort').then(() => signal.throwIfAborted());
    const results = await resultsOf(() => breaker.execute(heed, { signal: AbortSignal.timeout(5) }));
    expect(results.map((it: any) => it.name ?? it)).toEqual([
      ...Array(3).fill('TimeoutError'),
      'CIRCUIT_OPEN',
    ]);
  });

  it.each(['promised', 'observed'])(
    "opens it under an outer breaker's tighter timeout, when %s",
    async (way) => {
      class Service {
        @CircuitBreaker({ timeout: '1s' })
        async promised(@CallSignal() signal?: AbortSignal) {
          return this.promisedWithin(signal);
        }

        @CircuitBreaker('api')
        async promisedWithin(@CallSignal() _signal?: AbortSignal) {
          return hang();
        }

        @CircuitBreaker({ timeout: '1s' })
        observed(): Observable<never> {
          return this.observedWithin();
        }

        @CircuitBreaker('api')
        observedWithin(): Observable<never> {
          return NEVER;
        }
      }
      const { app, clock, breakers } = await appOf({ providers: [Service] }, { breakers: { api: {} } });
      const results = Promise.all([1, 2, 3].map(() => resultOf(app.get(Service)[way]())));
      await clock.advance('1s');
      expect([await results, breakers.get('api').state]).toEqual([Array(3).fill('CALL_TIMEOUT'), 'open']);
    },
  );
});

it.each([
  [{ timeout: '250ms' }, {}],
  [{}, { deadline: '250ms' }],
])(
  'under %j and %j, answers that arrive while the event loop stalls are no timeouts',
  async (fields, options) => {
    const breaker = await breakerOf(fields);
    const accepted: Socket[] = [];
    const server = createServer((socket) => accepted.push(socket)).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const clients = Array.from({ length: 30 }, () =>
      connect((server.address() as AddressInfo).port, '127.0.0.1'),
    );
    try {
      await eventually(() => expect(accepted).toHaveLength(30));
      // From here, Node runs its timers before it next reads a socket.
      await new Promise((resolve) => setImmediate(resolve));
      const results = clients.map((client) =>
        resultOf(breaker.execute(() => once(client, 'data').then(String), options)),
      );
      for (const socket of accepted) socket.write('answer');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
      expect(await Promise.all(results)).toEqual(Array(30).fill('answer'));
    } finally {
      for (const socket of [...clients, ...accepted]) socket.destroy();
      server.close();
    }
  },
);

it('the next timeout fires after a test has called jest.clearAllTimers()', async () => {
  const breaker = await breakerOf({ timeout: '1s' });
  jest.useFakeTimers();
  await breaker.execute(() => 'ok');
  jest.clearAllTimers();
  const result = resultOf(breaker.execute(hang));
  await jest.advanceTimersByTimeAsync(1000);
  expect(await Promise.race([result, Promise.resolve('pending')])).toBe('CALL_TIMEOUT');
});
