import { afterEach, describe, expect, it } from '@jest/globals';
import { MemoryStorage } from '../storage/memory-storage.js';
import { configure } from './environments.js';
import type { ProxyTrust } from './module-schema.js';
import { Problems } from './problems.js';

function configured(options) {
  const problems = new Problems();
  const { environment, settings } = configure(options, problems);
  problems.throwIfAny();
  return { environment, ...settings };
}

function faultsOf(options) {
  try {
    configured(options);
    return [];
  } catch (error) {
    return (error as Error).message.split('\n  - ').slice(1);
  }
}

const starting = (...texts) => texts.map((text) => expect.stringContaining(text));

describe('the options', () => {
  it('have defaults', () => {
    expect(configured(undefined)).toMatchObject({
      limits: {},
      breakers: {},
      enabled: true,
      headers: ['x-ratelimit'],
      ipv6Subnet: 64,
      onStorageError: 'local',
    });
  });

  it.each([
    ['enabled', 'false', false],
    ['enabled', '', true],
    ['headers', 'X-RateLimit, draft-10,', ['x-ratelimit', 'draft-10']],
    ['headers', 'false', []],
    ['headers', [], []],
    ['ipv6Subnet', '56', 56],
    ['ipv6Subnet', '', 64],
    ['ipv6Subnet', false, 128],
    ['ipv6Subnet', 'false', 128],
    ['trustProxy', '0', false],
    ['trustProxy', 'false', false],
    ['onStorageError', 'DENY', 'deny'],
  ])('read %s: %p', (field, input, expected) => {
    expect(configured({ [field]: input })[field]).toEqual(expected);
  });

  it.each([[1], ['1'], [['1']], [['10.0.0.0/8']], ['loopback, 10.0.0.0/8']])(
    'trust one proxy by %p',
    (trustProxy) => {
      const trusts = configured({ trustProxy }).trustProxy as ProxyTrust;
      expect([trusts('10.1.2.3', 0), trusts('203.0.113.1', 1)]).toEqual([true, false]);
    },
  );

  it('turn a queue into the time that it takes to drain', () => {
    expect(configured({ limits: { a: { rate: '10/s', queue: '4' } } }).limits.a!.maxWait).toBe(400);
  });

  it('leave out a limit or a breaker that is not set', () => {
    expect(faultsOf({ limits: { a: undefined, b: '' }, breakers: { c: '' } })).toEqual([]);
  });
});

describe('bad options', () => {
  it('are listed in one error, each with its path, its value and advice', () => {
    const faults = faultsOf({
      limits: { login: { rate: 5, brust: 3 }, search: { rate: '1,000/s', burst: NaN }, empty: {} },
      breakers: { payments: { failureRate: 0.5 } },
      trustProxy: true,
      ttl: 60,
    });
    expect(faults).toEqual(
      starting(
        "limits.login.rate is 5: a rate needs a period, such as '5/s'",
        'limits.login.brust is 3: no such field here; the fields are rate, burst,',
        "limits.search.rate is '1,000/s': expected a count above 0 per period",
        'limits.search.burst is NaN: expected a number of at least 1',
        'limits.empty.rate is missing: expected a count',
        "breakers.payments.failureRate is 0.5: this is ambiguous: write '0.5%' or '50%'",
        'trustProxy is true: expected the number of proxies',
        'ttl is 60: no such field here; the fields are limits, breakers,',
      ),
    );
  });

  it.each([
    [{ algorithm: 'leaky-bucket' }, 'queue is missing: a leaky bucket needs queue or maxWait'],
    [{ queue: 1, maxWait: '1s' }, 'queue is 1: set queue or maxWait, not both'],
    [{ warmUp: '1s' }, "warmUp is '1s': a token-bucket has no warmUp; remove it, or use 'leaky-bucket'"],
    [{ algorithm: 'fixed-window', burst: 2 }, 'burst is 2: a fixed-window has no burst'],
    [{ algorithm: 'sliding-window', maxWait: '1s' }, "maxWait is '1s': a sliding-window has no maxWait"],
    [{ algorithm: 'fixed-window', rate: '0.5/s' }, "rate is '0.5/s': a window must hold at least one call"],
    [{ key: 'user' }, "key is 'user': expected 'ip', 'global' or a function"],
    [{ cost: -1 }, 'cost is -1: expected a number of at least 0'],
    [{ skipIf: true }, 'skipIf is true: expected a function'],
  ])('include the limit %j', (fields, fault) => {
    expect(faultsOf({ limits: { a: { rate: '1/s', ...fields } } })).toEqual(starting(`limits.a.${fault}`));
  });

  it('include fields that do not go together, beside one that is bad in itself', () => {
    const limits = {
      a: { algorithm: 'leaky-bucket', rate: 5, brust: 1 },
      b: { algorithm: 'fixed-window', burst: 2 },
      c: { algorithm: 'leaky', rate: '1/s', warmUp: '1s' },
    };
    expect(faultsOf({ limits })).toEqual(
      starting(
        'a.rate is 5',
        'a.brust is 1',
        'a.queue is missing',
        'b.rate is missing',
        'b.burst is 2',
        'c.algorithm is',
      ),
    );
  });

  it.each([
    [{ limits: { a: null } }, 'limits.a is null: expected an object'],
    [{ environments: { test: null } }, 'environments.test is null: expected an object'],
    ['100/s', "options is '100/s': expected an object"],
    [[{ ttl: 60 }], 'options is [ [Object] ]: expected an object'],
    [{ limits: [] }, 'limits is []: expected an object with an entry for each name'],
    [{ limits: new Map() }, 'expected an object with an entry for each name'],
    [{ limits: { a: '5/s' } }, "limits.a is '5/s': expected an object with fields among rate,"],
    [{ environments: ['test'] }, "environments is [ 'test' ]: expected an object"],
    [{ environments: { test: false } }, 'environments.test is false: expected an object'],
    [{ storage: MemoryStorage }, 'storage is [class MemoryStorage'],
    [{ clock: { now: 1 } }, 'clock is { now: 1 }: expected a Clock'],
    [{ headers: ['draft-7'] }, "headers is [ 'draft-7' ]: expected false, or a list of"],
    [{ trustProxy: 'true' }, 'never true'],
    [{ trustProxy: ['10.0.0.0/33'] }, "trustProxy is [ '10.0.0.0/33' ]"],
    [{ trustProxy: 'loopback, 2' }, "trustProxy is 'loopback, 2'"],
    [{ propagation: { trust: '1' } }, "propagation.trust is '1'"],
    [{ ipv6Subnet: 0 }, 'ipv6Subnet is 0: expected false, or a prefix length from 1 to 128'],
  ])('include %j', (options, fault) => expect(faultsOf(options)).toEqual(starting(fault)));

  it.each([
    ['a URL', 'redis://app:hunter2@localhost'],
    ['a long URL', `redis://app:${'hunter2'.repeat(30)}@localhost`],
    ['a list of URLs', ['redis://:hunter2@localhost']],
    ['options', { host: 'localhost', password: 'hunter2' }],
  ])('do not show the password in %s', (_, storage) => {
    const [fault] = faultsOf({ storage });
    expect(fault).toContain('localhost');
    expect(fault).not.toContain('hunter2');
  });

  it.each([['a\nb'], [new Error('a\nb')], [Array.from({ length: 30 }, (_, i) => i)]])(
    'take one line each, whatever their names and values (%#)',
    (rate) => expect(faultsOf({ limits: { 'x\ny': { rate } } })).toEqual([expect.not.stringContaining('\n')]),
  );
});

describe('environments', () => {
  const { NODE_ENV } = process.env;
  afterEach(() => void (process.env.NODE_ENV = NODE_ENV));

  it('merge field by field, while lists and instances replace', () => {
    const storage = new MemoryStorage();
    const settings = configured({
      environment: 'production',
      limits: { a: { rate: '1/s', burst: 5, blockFor: '1s' }, b: { rate: '2/s' } },
      headers: ['x-ratelimit'],
      storage: new MemoryStorage(),
      environments: {
        production: {
          limits: { a: { rate: '9/s', burst: '', blockFor: false } },
          headers: ['draft-10'],
          storage,
        },
      },
    });
    expect(settings).toMatchObject({
      limits: { a: { rate: { count: 9 }, burst: 5, blockFor: 0 }, b: { rate: { count: 2 } } },
      headers: ['draft-10'],
    });
    expect(settings.storage).toBe(storage);
  });

  it.each([true, ' True'])('keep the fields of a feature that %p switches on', (on) => {
    const environments = { test: { propagation: on, loadShedding: on } };
    expect(
      configured({ propagation: { deadline: 100 }, loadShedding: { maxWait: 50 }, environments }),
    ).toMatchObject({ propagation: { deadline: 100 }, loadShedding: { maxWait: 50 } });
  });

  it('inherit trustProxy through an empty list', () => {
    const { trustProxy } = configured({ trustProxy: 1, environments: { test: { trustProxy: [''] } } });
    expect(trustProxy).toEqual(expect.any(Function));
  });

  it('take no true for a limit', () => {
    const options = { limits: { a: { rate: '1/s' } }, environments: { test: { limits: { a: true } } } };
    expect(faultsOf(options)).toEqual(starting('environments.test.limits.a is true'));
  });

  it('let maxWait displace an inherited queue, and leave the given options as they were', () => {
    const limits = { a: { rate: '1/s', queue: 5 } };
    const environments = { test: { limits: { a: { maxWait: '2s' } } } };
    expect(configured({ limits, environments }).limits.a!.maxWait).toBe(2000);
    expect(limits).toEqual({ a: { rate: '1/s', queue: 5 } });
  });

  it.each([
    ['production', 'test', 'production'],
    [undefined, 'production', 'production'],
    ['', ' Production ', 'production'],
    [undefined, '', 'development'],
    [undefined, 'test', 'test'],
  ])('are picked by environment %p, then NODE_ENV %p', (environment, nodeEnv, expected) => {
    process.env.NODE_ENV = nodeEnv;
    expect(configured({ environment, environments: { production: { ipv6Subnet: 48 } } })).toMatchObject({
      environment: expected,
      ipv6Subnet: expected === 'production' ? 48 : 64,
    });
  });

  it('refuse an unlisted name, and say where it came from', () => {
    const environments = { production: {} };
    process.env.NODE_ENV = 'prod';
    expect(faultsOf({ environments })).toEqual(starting("NODE_ENV is 'prod': expected one of 'production',"));
    expect(faultsOf({ environments, environment: 'constructor' })).toEqual(starting('environment is'));
    expect(configured({}).environment).toBe('prod');
  });

  it('are all checked, and each fault is reported once, where it was written', () => {
    const faults = faultsOf({
      limits: { a: { rate: '0/s' } },
      environments: {
        staging: { limits: { b: { burst: 2 } } },
        production: { limits: { a: { burst: 'many' } } },
      },
    });
    expect(faults).toEqual(
      starting(
        "limits.a.rate is '0/s'",
        'environments.staging.limits.b.rate is missing',
        "environments.production.limits.a.burst is 'many'",
      ),
    );
  });
});
