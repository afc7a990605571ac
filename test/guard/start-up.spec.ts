import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { RateLimit, RateLimitDecision, SkipRateLimit, Throttle } from 'nestjs-limit';
import { serve } from './rig.js';

const limits = { one: { rate: '1/min' }, two: { rate: '2/min' } };

describe('start-up', () => {
  it('stops with one error for every misspelt name and bad inline limit', async () => {
    @Controller()
    @SkipRateLimit('tow')
    class Typos {
      @Get('a') @RateLimit('oen') named() {}
      @Get('b') @RateLimit({ rate: '10' }) inline() {}
      @Get('c') @UseGuards(Throttle.for('three')) scoped() {}
      @Get('d') @SkipRateLimit('four') decided(@RateLimitDecision('five') _decision: unknown) {}
    }
    const { message } = await serve({ limits }, { controllers: [Typos] }).catch((error) => error);

    expect(message.split('\n').slice(1)).toEqual(
      [
        /Typos\.named\.@RateLimit is 'oen'.*'one', 'two'/,
        /Typos\.inline\.@RateLimit\.rate is '10'.*'10\/s'/,
        /Typos\.@SkipRateLimit is 'tow'/,
        /Typos\.decided\.@SkipRateLimit is 'four'/,
        /Typos\.@RateLimitDecision is 'five'/,
        /Throttle\.for is 'three'/,
      ].map((line) => expect.stringMatching(line)),
    );
  });
});
