import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { canonicalAddress } from './client-address.js';

describe('canonicalAddress', () => {
  it.each([
    ['203.0.113.1', 64, '203.0.113.1'],
    ['203.0.113.1:4711', 64, '203.0.113.1'],
    ['::ffff:203.0.113.1', 64, '203.0.113.1'],
    ['[::FFFF:cb00:7101]:80', 64, '203.0.113.1'],
    ['2001:DB8:1:2:3:4:5:6', 64, '2001:db8:1:2::/64'],
    ['[2001:db8:1:2::6]:4711', 64, '2001:db8:1:2::/64'],
    ['2001:db8:1:2ff::1', 60, '2001:db8:1:2f0::/60'],
    ['2001:db8:1:2ff::1', 48, '2001:db8:1::/48'],
    ['fe80::1%eth0', 128, 'fe80::1'],
    ['2001:0db8:0:0:0:0:0:1', 128, '2001:db8::1'],
  ])('reads %s, with IPv6 grouped by /%d, as %s', (address, subnet, expected) => {
    expect(canonicalAddress(address, subnet)).toBe(expected);
  });

  it.each([undefined, '', 'unknown', '_hidden', '203.0.113', '0203.0.113.1', '1:2:3', '[]'])(
    'finds no address in %p',
    (text) => expect(canonicalAddress(text, 64)).toBeUndefined(),
  );

  it('reads every way to write an IPv6 address, and gives a text that it reads as itself', () => {
    fc.assert(
      fc.property(fc.ipV6(), (address) => {
        const canonical = canonicalAddress(address, 128);
        expect(canonical).toBeDefined();
        expect(canonicalAddress(canonical, 128)).toBe(canonical);
      }),
      { seed: 1, numRuns: 1000 },
    );
  });
});
