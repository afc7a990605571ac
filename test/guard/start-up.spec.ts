import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, UseGuards } from '@nestjs/common';
import { RateLimit, RateLimitDecision, SkipRateLimit, Throttle } from 'nestjs-limit';
import { GLOBAL_GUARD, serve, type Setup } from './rig.js';

const limits = { one: { rate: '1/min' }, two: { rate: '2/min' } };
const warningsOf = async (setup: Setup, enabled = true) => (await serve({ limits, enabled }, setup)).warnings;

describe('start-up', () => {
  @Controller()
  class Unguarded {
    @Get() @RateLimit('one') forgotten() {}
    @Get('plain') plain() {}
  }

  it('warns of a @RateLimit that no Throttle covers', async () => {
    expect(await warningsOf({ controllers: [Unguarded] })).toEqual([
      expect.stringMatching(/^'Unguarded\.forgotten' .*@UseGuards\(Throttle\)/),
    ]);
  });

  it('is quiet if a global guard covers it, or the module is disabled', async () => {
    expect(await warningsOf({ controllers: [Unguarded], providers: [GLOBAL_GUARD] })).toEqual([]);
    expect(await warningsOf({ controllers: [Unguarded] }, false)).toEqual([]);
  });

  it('warns of a limit that the only Throttle.for does not name, unless it is skipped', async () => {
    @Controller()
    @UseGuards(Throttle.for('one'))
    @RateLimit('one', 'two')
    class Narrow {
      @Get('a') partly() {}
      @Get('b') @RateLimit('one') wholly() {}
      @Get('c') @SkipRateLimit('two') skipped() {}
    }

    expect(await warningsOf({ controllers: [Narrow] })).toEqual([expect.stringMatching(/^'Narrow\.partly'/)]);
  });

  it('warns of a Throttle that has no limit to apply', async () => {
    @Controller()
    @UseGuards(Throttle)
    class Idle {
      @Get('a') idle() {}
      @Get('b') @SkipRateLimit() skipped() {}
      helper() {}
    }

    expect(await warningsOf({ controllers: [Idle] })).toEqual([
      expect.stringMatching(/^'Idle\.idle' .*no limit to apply/),
    ]);
  });

  describe('with a global Throttle', () => {
    @Controller()
    class Plain {
      @Get('a') open() {}
      @Get('b') @SkipRateLimit() health() {}
    }
    const setup = { controllers: [Plain], providers: [GLOBAL_GUARD] };

    it('warns once if it has no limit to apply to any handler', async () => {
      expect(await warningsOf(setup)).toEqual([expect.stringMatching(/^The global Throttle .*always: true/)]);
    });

    it("is quiet if there is a limit named 'default'", async () => {
      expect((await serve({ limits: { default: limits.one } }, setup)).warnings).toEqual([]);
    });
  });

  it('warns of a @RateLimit on a service or its method, and points to @Pace', async () => {
    @Injectable()
    class Mailer {
      @RateLimit('one') send() {}
    }
    @Injectable()
    @RateLimit('one')
    class Carrier {
      ship() {}
    }
    const expected = [/^'Mailer\.send' .*@Pace/, /^'Carrier\.ship' .*@Pace/].map((text) =>
      expect.stringMatching(text),
    );

    expect(await warningsOf({ providers: [Mailer, Carrier, GLOBAL_GUARD] })).toEqual(expected);
    expect(await warningsOf({ providers: [Mailer, Carrier] })).toEqual(expected);
  });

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
