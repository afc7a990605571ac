import { beforeAll, describe, expect, it } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Mutation, Resolver } from '@nestjs/graphql';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { getIntrospectionQuery } from 'graphql';
import { RateLimiters } from 'nestjs-limit';
import { HOST, later } from '../guard/rig.js';
import { compileSamples, loadSamples } from './samples.js';

let guide;
let runs = 0;

@Resolver()
class Likes {
  @Mutation(() => Boolean) like() {
    return ++runs > 0;
  }
}

beforeAll(async () => {
  guide = await loadSamples(await compileSamples('docs/guides/charge-graphql.md'), {
    accountOf: async ({ authorization }) => authorization,
    findBooks: (count) => (runs++, Array(count).fill({ title: 'Emma' })),
  });
}, 90_000);

describe.each([
  ['apollo', ExpressAdapter],
  ['mercurius', FastifyAdapter],
])('the guide to charging GraphQL, on %s', (driver, Adapter) => {
  it('charges each operation whole, before any resolver runs', async () => {
    @Module({ imports: [guide.limits, guide[driver]], providers: [guide.BooksResolver, Likes] })
    class AppModule {}
    const app = await NestFactory.create(AppModule, new Adapter(), { logger: false, abortOnError: false });
    later(() => app.close());
    await app.listen(0, HOST);
    const points = app.get(RateLimiters).get('points');
    // So slow that nothing is refilled while the test runs.
    await points.override({ rate: '1000/1000d' }, '1h');
    let accounts = 0;

    /** As a new account, which has spent `spent`. */
    async function ask(body, spent = 0) {
      const [authorization, before] = [`account ${++accounts}`, runs];
      await points.take(authorization, { cost: spent });
      const response = await fetch(`${await app.getUrl()}/graphql`, {
        method: 'POST',
        headers: { authorization, 'content-type': 'application/json' },
        body: JSON.stringify(body),
      });
      const answers = [await response.json()].flat() as any[];
      return {
        status: response.status,
        codes: answers.map(({ errors }) => errors && (errors[0].extensions?.code ?? errors[0].message)),
        retryAfter: answers[0].errors?.[0].extensions?.retryAfter,
        cost: Math.round((await points.peek(authorization)).used) - spent,
        runs: runs - before,
      };
    }
    const likes = (count) => ({
      query: `mutation { ${Array.from({ length: count }, (_, i) => `a${i}: like`).join()} }`,
    });
    const page = { query: 'query Page($n: Int!) { books(first: $n) { title } }', variables: { n: 20 } };

    expect(await ask({ ...page, operationName: 'Page' })).toMatchObject({
      codes: [undefined],
      cost: 21,
      runs: 1,
    });
    expect(
      await ask({ query: '{ a: books(first: 5) { title } b: books(first: -900) { title } }' }),
    ).toMatchObject({ cost: 7 });
    expect(await ask({ query: '{ books(first: 100) { title @skip(if: true) } }' })).toMatchObject({
      cost: 101,
    });
    expect(await ask(likes(150))).toMatchObject({ codes: [undefined], cost: 150, runs: 150 });
    expect(await ask(likes(150), 900)).toEqual({
      status: 200,
      codes: ['RATE_LIMITED'],
      retryAfter: expect.any(Number),
      cost: 0,
      runs: 0,
    });
    expect(await ask(likes(1001))).toEqual({ status: 200, codes: ['COST_TOO_HIGH'], cost: 0, runs: 0 });

    const batch = await ask([likes(60), likes(60)], 900);
    expect(batch).toMatchObject({ status: 200, cost: 60, runs: 60 });
    expect(batch.codes.map(String).toSorted()).toEqual(['RATE_LIMITED', 'undefined']);

    const introspection = await ask({ query: getIntrospectionQuery() });
    expect([introspection.codes, Math.round(introspection.cost / 10) * 10]).toEqual([[undefined], 220]);
    expect(await ask({ query: getIntrospectionQuery() }, 900)).toMatchObject({ codes: ['RATE_LIMITED'] });
    expect(await ask({ ...page, variables: { n: 'many' } })).toMatchObject({ cost: 0, runs: 0 });
    expect((await ask({ ...page, variables: { n: 'many' } })).status).toBeLessThan(500);
  });
});
