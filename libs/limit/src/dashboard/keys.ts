import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '../config/problems.js';
import { choice, fields, value } from '../config/values.js';
import { Counters } from '../metrics/counters.js';
import { Runtime } from '../runtime.js';
import type { Answer } from './http.js';

const MOST_OPEN_KEYS = 100;
const OPEN_KEYS = 'open-keys';

export const nameSchema = value('the name of a limit or a breaker', (input) =>
  typeof input === 'string' ? input : undefined,
);

const questionSchema = fields({ kind: choice('breaker'), name: nameSchema });

/** Answers a page's questions about keys. Keys leave a replica only in answer to one of these. */
@Injectable()
export class Keys {
  constructor(
    private readonly runtime: Runtime,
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
    return { statusCode: 200, ...(await this.openKeys(parse(questionSchema, body).name)) };
  }

  private async openKeys(breaker: string): Promise<{ keys: string[]; hasMore: boolean }> {
    const answers = await this.runtime.session.storage.bus.ask(OPEN_KEYS, breaker);
    const keys = new Set(answers.flatMap((answer) => z.array(z.string()).safeParse(answer).data ?? []));
    return { keys: [...keys].sort().slice(0, MOST_OPEN_KEYS), hasMore: keys.size > MOST_OPEN_KEYS };
  }
}
