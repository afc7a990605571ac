import { eventually } from '../support/eventually.js';
import { LEAST_ACL } from '../support/redis.js';
import {
  allBecome,
  named,
  openTogether,
  post,
  startReplica,
  startReplicas,
  useRedis,
  userWith,
  warnings,
} from './replicas.js';

const redis = useRedis();

describe('without pub/sub', () => {
  it('a lost subscription is made again, and what was missed is read', async () => {
    const replicas = await startReplicas(3, redis.url);
    const subscribers = async () => (await redis.call('PUBSUB', 'NUMSUB', named('board')))[1];
    await eventually(async () => (await subscribers()) === 3);
    await redis.call('CLIENT', 'KILL', 'TYPE', 'pubsub');
    await openTogether(replicas);
    await eventually(async () => (await subscribers()) === 3);
    expect(warnings).toEqual([]);
  });

  it('replicas that have lost their channels still agree, with one warning each', async () => {
    const replicas = await startReplicas(3, await userWith(redis, 'deaf'));
    await userWith(redis, 'deaf', '~* resetchannels +@all');
    await eventually(() => warnings.length === 3);
    await openTogether(replicas);
    await replicas[0].breaker.force('closed', '1h');
    await allBecome(replicas, 'closed');
    expect(warnings).toEqual(replicas.map(() => expect.stringMatching(/NOPERM.*Without pub\/sub/)));
  });
});

describe('the rights of the user', () => {
  it('need be no more than the manual lists', async () => {
    const rules = LEAST_ACL.replaceAll('limit:*', named('*'));
    const replicas = await startReplicas(3, await userWith(redis, 'least', rules), {
      openFor: '50ms',
      sharedKeys: true,
    });
    await openTogether(replicas);
    await (await replicas[0].hold()).succeed();
    await allBecome(replicas, 'closed');
    await openTogether(replicas.map(({ forKey }) => forKey('eu')));
    await replicas[0].breaker.force('open', '1h');
    await allBecome(replicas, 'open');
    expect(warnings).toEqual([]);
  });

  it('if they lose hashes, leave each replica its own circuit, with a warning', async () => {
    const forDecisions = '+evalsha +eval +time +mget +set +pexpire +del';
    const replica = await startReplica(await userWith(redis, 'few'));
    await userWith(redis, 'few', `~* &* ${forDecisions} +subscribe`);
    expect(await replica.fail(4)).toBe('CIRCUIT_OPEN');
    await eventually(() =>
      expect(warnings).toEqual([expect.stringContaining('may not reach the other replicas')]),
    );
  });
});

describe('what this version cannot read', () => {
  const recordThatIs = (state) =>
    JSON.stringify({ id: 'a', state, reason: 'x', at: 1, openForMs: 1, probeAt: 1 });

  it.each(['{"state":', '7', recordThatIs('ajar'), recordThatIs('half-open')])(
    'in a record, such as %s, counts as none, with one warning',
    async (text) => {
      await post(redis, 'circuit:payments', text);
      await redis.call('HSET', named('{board}:counts:payments'), 'stranger', text);
      const replicas = await startReplicas(2, redis.url);
      await openTogether(replicas);
      expect(warnings).toEqual(replicas.map(() => expect.stringContaining('Ignoring the entry #')));
    },
  );

  it.each(['board', 'broadcast'])(
    'in messages on the %s channel is ignored, with one warning',
    async (name) => {
      const replica = await startReplica(redis.url);
      const heard: unknown[] = [];
      replica.storage.bus.listen('broadcast').subscribe((message) => heard.push(message));
      await eventually(async () => (await redis.call('PUBLISH', named(name), '<one>')) === 1);
      await redis.call('PUBLISH', named(name), '<two>');
      replica.storage.bus.send('broadcast', 'last');
      await eventually(() => expect(heard).toEqual(['last']));
      expect(warnings).toEqual([expect.stringContaining('Ignoring messages')]);
    },
  );
});
