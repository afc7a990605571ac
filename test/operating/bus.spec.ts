import { Cluster } from 'ioredis';
import { named, startReplica, startReplicas, useRedis, userWith, warnings } from '../fleet/replicas.js';
import { eventually } from '../support/eventually.js';
import { startCluster, startRedis } from '../support/redis.js';

const redis = useRedis();
const subscribersOf = async (topic: string) => (await redis.call('PUBSUB', 'NUMSUB', named(topic)))[1];
const RELEASED_ACL =
  '~limit:* resetchannels &limit:* +eval +evalsha +time +mget +set +pexpire +del +pttl +hget +hgetall +hset +hdel +publish +subscribe';

/** Three replicas, each of which answers `who` with its number and the question. */
async function startAnswering(connection: unknown) {
  const replicas = await startReplicas(3, connection);
  const buses = replicas.map(({ storage }) => storage.bus as any);
  const stops = buses.map((bus, index) => bus.answer('who', (question) => `${index} ${question}`));
  await Promise.all(buses.map((bus) => bus.ready()));
  return { replicas, buses, stops };
}

describe('a topic', () => {
  it('reaches those who listen to it, the sender included, and no other channel', async () => {
    const buses = (await startReplicas(3, redis.url)).map(({ storage }) => storage.bus);
    const heard: unknown[][] = [[], [], []];
    for (const [index, topic] of ['news', 'news', 'broadcast'].entries()) {
      buses[index].listen(topic).subscribe((message) => heard[index].push(message));
    }
    await eventually(async () => (await subscribersOf('news')) === 2);
    await Promise.all(buses.map((bus: any) => bus.ready()));

    buses[0].send('news', { n: 1 });
    buses[0].send('broadcast', 'last');
    await eventually(() => expect(heard).toEqual([[{ n: 1 }], [{ n: 1 }], ['last']]));
  });
});

describe('a question', () => {
  it('is answered by every replica, under the rights that 1.0 asked for', async () => {
    const { buses } = await startAnswering(await userWith(redis, 'released', RELEASED_ACL));
    const [first, second] = await Promise.all([buses[0].ask('who', 'a'), buses[0].ask('who', 'b')]);
    expect(first.sort()).toEqual(['0 a', '1 a', '2 a']);
    expect(second.sort()).toEqual(['0 b', '1 b', '2 b']);
    expect(warnings).toEqual([]);
  });

  it('gets one answer from each of the apps that share a storage, and none from one that stopped', async () => {
    const { buses, stops } = await startAnswering(redis.url);
    buses[1].answer('who', () => 'twin');
    stops[2]();
    expect((await buses[0].ask('who', 'a')).sort()).toEqual(['0 a', '1 a', 'twin']);
  });

  it('does not wait for good on a subscriber that never replies', async () => {
    const { buses } = await startAnswering(redis.url);
    const silent: any = (await startReplica(redis.url)).storage.bus;
    silent.listen('ask:who').subscribe();
    await silent.ready();
    expect(await buses[0].ask('who', 'a')).toHaveLength(3);
  });

  it("has this process's answer during an outage", async () => {
    const doomed = await startRedis();
    const { buses } = await startAnswering(doomed.url);
    await doomed.stop();
    expect(await buses[1].ask('who', 'a')).toEqual(['1 a']);
  });

  it('is answered in a Cluster, whichever node a replica listens to', async () => {
    const cluster = await startCluster();
    const client = new Cluster(cluster.nodes, { lazyConnect: true });
    try {
      const { buses, replicas } = await startAnswering(client);
      const all = await Promise.all(buses.map((bus) => bus.ask('who', 'a')));
      expect(all.map((answers) => answers.sort())).toEqual(Array(3).fill(['0 a', '1 a', '2 a']));
      await Promise.all(replicas.map((replica) => replica.close()));
    } finally {
      await cluster.stop();
    }
  });
});
