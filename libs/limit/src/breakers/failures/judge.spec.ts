import { describe, expect, it } from '@jest/globals';
import { ServiceUnavailableException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { breakerRig, DOWN, KINDS, NOT_FOUND } from '../../../../../test/breakers/rig.js';
import { CallTimeoutException, PaceExceededException } from '../../exceptions.js';

describe.each(KINDS)("a wrapped exception of the library's (%s)", (kind) => {
  const cause = new PaceExceededException('inner', 5000);

  it.each([
    ['an RpcException', new RpcException(cause)],
    ['an Error', new Error('Could not send', { cause })],
  ])('is still a refusal within %s: not counted, not retried, and no pause', async (_, error) => {
    const { fail, types, breaker } = breakerRig(kind, { maxRetryAfter: '1 min' });
    expect(await fail(1, error, { retry: {}, fallback: () => 'spare' })).toEqual(['spare']);
    expect([types(), breaker.state]).toEqual([['ignored', 'fallback'], 'closed']);
  });

  it.each([
    ['it is a timeout', new RpcException(new CallTimeoutException('inner')), {}],
    ["the wrapper's own status says so", new ServiceUnavailableException('Later', { cause }), {}],
    ['isFailure says so', new RpcException(cause), { isFailure: () => true }],
  ])('is a failure if %s', async (_, error, fields) => {
    const { fail, types } = breakerRig(kind, fields);
    await fail(1, error);
    expect(types()).toEqual(['failure']);
  });
});

describe.each(KINDS)('an async rule (%s)', (kind) => {
  it('is awaited as isFailure', async () => {
    const { fail, types } = breakerRig(kind, { isFailure: async (error) => error === NOT_FOUND });
    const options = { fallback: () => 'spare' };
    expect([await fail(1, DOWN, options), await fail(1, NOT_FOUND, options)]).toEqual([[DOWN], ['spare']]);
    expect(types()).toEqual(['ignored', 'failure', 'fallback']);
  });

  it('is awaited as isFailureResult', async () => {
    const { call, clock, types } = breakerRig(kind, { isFailureResult: async (value) => value === 'bad' });
    const values = ['bad', 'good'];
    const caller = call({ retry: { delay: 0 }, onRun: (run) => run.succeed(values.shift()) });
    await clock.advance(0);
    expect([caller.endings, types()]).toEqual([[{ value: 'good' }], ['failure', 'retry', 'success']]);
  });

  it('makes a failure if it rejects, and the caller gets its own outcome', async () => {
    const rule = () => Promise.reject(new Error('A bug'));
    const { fail, succeed, types } = breakerRig(kind, { isFailure: rule });
    const results = [await fail(1, NOT_FOUND), await succeed(1, { isFailureResult: rule })];
    expect([results, types()]).toEqual([
      [[NOT_FOUND], ['ok']],
      ['failure', 'failure'],
    ]);
  });

  it.each([
    ['isFailure', 'fail'],
    ['isFailureResult', 'succeed'],
  ])('as %s cannot outlast the timeout, and its late answer changes nothing', async (name, end) => {
    let answer;
    const rule = () => new Promise((resolve) => (answer = resolve));
    const { call, clock, types, breaker } = breakerRig(kind, { [name]: rule, timeout: 100 });
    const caller = call({ onRun: (run) => run[end](DOWN) });
    await clock.advance(100);
    answer(true);
    await clock.advance(0);
    expect([caller.result, types(), breaker.stats().inFlight]).toEqual(['CALL_TIMEOUT', ['timeout'], 0]);
  });
});
