import { isIP } from 'node:net';
import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '../config/problems.js';
import { choice, fields, flag, value } from '../config/values.js';
import { LimiterRegistry } from '../limits/limiter-registry.js';
import { Counters } from '../metrics/counters.js';
import { Runtime } from '../runtime.js';
import type { Answer } from './http.js';
import { fieldsText } from './settings-text.js';

const MOST_HEAVY_KEYS = 10;
const MOST_OPEN_KEYS = 100;
const LONGEST_KEY = 1000;
const OPEN_KEYS = 'open-keys';

export const nameSchema = value('the name of a limit or a breaker', (input) =>
  typeof input === 'string' ? input : undefined,
);

export const keySchema = value(`a key or an address, of up to ${LONGEST_KEY} characters`, (input) => {
  const key = Number.isFinite(input) ? String(input) : input;
  return typeof key === 'string' && key.length <= LONGEST_KEY ? key : undefined;
});

const questionSchema = fields({
  kind: choice('limit', 'breaker'),
  name: nameSchema,
  key: keySchema.optional(),
  isExact: flag.default(false),
});

/** Answers a page's questions about keys. Keys leave a replica only in answer to one of these. */
@Injectable()
export class Keys {
  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    counters: Counters,
  ) {
    const openKeys = (name: unknown): string[] => {
      const keys =
        counters
          .breakers()
          .find((breaker) => breaker.name === name)
          ?.openKeys() ?? [];
      // One more than is shown, so that the page knows when there are more.
      return keys.sort().slice(0, MOST_OPEN_KEYS + 1);
    };
    runtime.onStop(runtime.session.storage.bus.answer(OPEN_KEYS, openKeys));
  }

  async answer(body: unknown): Promise<Answer> {
    const { kind, name, key, isExact } = parse(questionSchema, body);
    if (kind === 'breaker') return { statusCode: 200, ...(await this.openKeys(name)) };
    if (key === undefined) return { statusCode: 200, keys: await this.heaviest(name) };
    return { statusCode: 200, client: await this.client(name, this.keyOf(key, isExact)) };
  }

  /** An address stands for the key that the guard gives it, which for IPv6 is that of its network. */
  keyOf(text: string, isExact: boolean): string {
    return !isExact && isIP(text.trim()) ? this.limiters.keyOfAddress(text.trim()) : text;
  }

  private async openKeys(breaker: string): Promise<{ keys: string[]; hasMore: boolean }> {
    const answers = await this.runtime.session.storage.bus.ask(OPEN_KEYS, breaker);
    const keys = new Set(answers.flatMap((answer) => z.array(z.string()).safeParse(answer).data ?? []));
    return { keys: [...keys].sort().slice(0, MOST_OPEN_KEYS), hasMore: keys.size > MOST_OPEN_KEYS };
  }

  /** The most refused keys, and after them the busiest. */
  private async heaviest(limit: string) {
    const limiter = this.limiters.get(limit);
    const [refused, busiest] = await Promise.all([
      limiter.top({ by: 'refused', count: MOST_HEAVY_KEYS }),
      limiter.top({ by: 'calls', count: MOST_HEAVY_KEYS }),
    ]);
    const others = busiest.filter(({ key }) => !refused.some((listed) => listed.key === key));
    return [...refused, ...others].slice(0, MOST_HEAVY_KEYS);
  }

  private async client(limit: string, key: string) {
    const { own, ...standing } = await this.limiters.get(limit).inspect(key);
    const resetsAt = Math.round(this.runtime.clock.now() + standing.resetAfterMs);
    return { ...standing, key, resetsAt, own: own && fieldsText(own) };
  }
}
