import assert from 'node:assert/strict';
import { it } from 'node:test';
import { inspect } from 'node:util';
import { RpcException } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { CircuitBreakers, LimitEvents, LimitModule } from '../../dist/esm/index.js';

const imports = [LimitModule.forRoot({ breakers: { default: { minimumCalls: 1e6 } } })];
const app = await Test.createTestingModule({ imports }).compile();
const breaker = app.get(CircuitBreakers).get('default');
let lastType;
app.get(LimitEvents).calls$.subscribe(({ type }) => (lastType = type));

/** How a breaker with the default rules counts this error. */
async function verdictOn(error) {
  await assert.rejects(
    breaker.execute(() => Promise.reject(error)),
    (given) => given === error,
  );
  return lastType;
}

/** The error of a call that must fail. */
export async function errorOf(call) {
  try {
    await call();
  } catch (error) {
    return error;
  }
  assert.fail('The call succeeded');
}

/** Each case is its name, what its error must show so that it is the one meant, and a call that fails so. */
const casesThatAre = (verdict, title) => (cases) => {
  for (const [name, sign, call] of cases) {
    void it(`${title} ${name}`, async () => {
      const error = await errorOf(call);
      const shown = inspect(error, { depth: 5 });
      assert.match(shown, sign);
      for (const thrown of [error, new Error('Could not save', { cause: error }), new RpcException(error)]) {
        assert.equal(await verdictOn(thrown), verdict, shown);
      }
    });
  }
};

export const ignores = casesThatAre('ignored', 'ignores');
export const counts = casesThatAre('failure', 'counts');
