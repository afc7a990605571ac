import { describe, expect, it } from '@jest/globals';
import { parse } from './problems.js';
import { rate } from './rate.js';
import * as v from './values.js';

const read = (schema, input) => parse(schema, input, 'field');

describe('a duration', () => {
  it.each([
    [250, [250, '250', '250ms', ' 250 MS ', '0.25s', '.25 seconds', '2.5e2', '250\r\n']],
    [1100, ['1.1s', '1.1 sec']],
    [300_000, ['5 min', '5m', '5 Minutes', '5\u00a0min', '5\tmin', '5   min']],
    [2_592_000_000, ['30d', '30 days', '720h']],
    [0, [0, '0', '0s']],
  ])('of %d ms may be typed in several ways', (expected, inputs) => {
    expect(inputs.map((input) => read(v.duration, input))).toEqual(inputs.map(() => expected));
  });

  it.each([
    -1,
    '-1s',
    NaN,
    Infinity,
    '1,5s',
    '1,000',
    '1h30m',
    '00:30',
    '1 month',
    '0x10',
    '101y',
    null,
    true,
  ])('cannot be %p', (input) =>
    expect(() => read(v.duration, input)).toThrow(/field is .*: expected a duration/),
  );

  it.each([false, 'false', 'FALSE', 0, '0ms'])('that can be off is switched off by %p', (input) => {
    expect(read(v.durationOrOff, input)).toBe(0);
  });

  it('that cannot be off refuses 0 and false', () => {
    expect(() => read(v.positiveDuration, 0)).toThrow('at least 1 ms');
    expect(() => read(v.positiveDuration, false)).toThrow('at least 1 ms');
  });
});

describe('a rate', () => {
  it.each([
    [
      100,
      1000,
      ['100/s', '100/S', ' 100 / sec ', '100/1s', '100 per second', '1e2/s', '100/1000ms', '100/s\r'],
    ],
    [5, 60_000, ['5/min', '5/m', '5 Per Minute', '5\u00a0/\u00a0min']],
    [10, 900_000, ['10/15min', '10 / 15 min', '10 per 15 minutes', '10/0.25h']],
    [0.5, 1000, ['0.5/s', '.5/s']],
    [1000, 86_400_000, ['1000 per day', '1000/d', '1000/24h', '1000perday']],
    [1, 604_800_000, ['1/week', '1/7d']],
  ])('of %d in %d ms may be typed in several ways', (count, periodMs, inputs) => {
    expect(inputs.map((input) => read(rate, input))).toMatchObject(inputs.map(() => ({ count, periodMs })));
  });

  it.each([
    [100, "a rate needs a period, such as '100/s'"],
    ['100', "a rate needs a period, such as '100/s'"],
    ['500 per 3 Months', 'write a longer period in days'],
    ['1/2y', 'write a longer period in days'],
    ['10.000/day', 'this is ambiguous: write 10000 or 10'],
    ['10/1.000ms', 'this is ambiguous: write 1000 or 1'],
    ['2.500 per hour', 'this is ambiguous: write 2500 or 2.5'],
  ])('of %p gets advice of its own', (input, advice) => {
    expect(() => read(rate, input)).toThrow(advice);
  });

  it.each([
    '0/s',
    '-1/s',
    '1,000/s',
    '1 000/s',
    '0,5/s',
    'NaN/s',
    'Infinity/s',
    '10/0s',
    '10/1000',
    '/s',
    0,
    NaN,
  ])('cannot be %p', (input) =>
    expect(() => read(rate, input)).toThrow('expected a count above 0 per period'),
  );
});

describe('a percentage', () => {
  it.each([
    [500_000, [50, '50', '50%', ' 50 % ', '50.0%']],
    [5000, ['0.5%']],
    [10_000, ['1%']],
    [1_000_000, [100, '100%']],
  ])('of %d per million may be typed in several ways', (expected, inputs) => {
    expect(inputs.map((input) => read(v.percentage(1), input))).toEqual(inputs.map(() => expected));
  });

  it.each([
    [0.5, "'0.5%' or '50%'"],
    ['0.07', "'0.07%' or '7%'"],
    [1, "'1%' or '100%'"],
  ])('of a bare %p is ambiguous', (input, advice) => {
    expect(() => read(v.percentage(1), input)).toThrow(`this is ambiguous: write ${advice}`);
  });

  it.each([0, -5, 101, '50%%', '%', '12,5%', NaN])('cannot be %p', (input) => {
    expect(() => read(v.percentage(1), input)).toThrow('expected a percentage above 0 up to 100');
  });
});

describe('numbers, booleans and choices', () => {
  const schemas = { count: v.wholeNumber(1), flag: v.flag, choice: v.choice('token-bucket', 'fixed-window') };

  it.each([
    ['count', '20', 20],
    ['count', ' +20.0 ', 20],
    ['count', '1e3', 1000],
    ['flag', 'true', true],
    ['flag', ' False ', false],
    ['choice', 'Fixed Window', 'fixed-window'],
    ['choice', 'FIXED_WINDOW', 'fixed-window'],
  ])('read the %s %p', (kind, input, expected) => expect(read(schemas[kind], input)).toBe(expected));

  it.each([
    ['count', [0, 1.5, '1,000', '20 calls', true, [20]], 'a whole number of at least 1'],
    ['flag', ['no', 0, '1', null], 'true or false'],
    ['choice', ['fixed', 1], "one of 'token-bucket', 'fixed-window'"],
  ])('do not guess at a doubtful %s', (kind, inputs, advice) => {
    for (const input of inputs) expect(() => read(schemas[kind], input)).toThrow(`expected ${advice}`);
  });

  it('do not guess whether a point marks thousands', () => {
    expect(() => read(schemas.count, '1.000')).toThrow('this is ambiguous: write 1000 or 1');
    expect(() => read(v.duration, '30.000')).toThrow('this is ambiguous: write 30000 or 30');
    expect(() => read(v.duration, '60.000 ms')).toThrow('this is ambiguous: write 60000 or 60');
    expect(['1.500s', '0.500', '1.125'].map((input) => read(v.duration, input))).toEqual([1500, 0.5, 1.125]);
  });

  it.each([undefined, '', '  '])('take %p as not set', (input) => {
    expect(read(v.fields({ count: schemas.count.default(7) }), { count: input })).toEqual({ count: 7 });
  });
});
