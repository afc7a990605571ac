import { type INestApplicationContext, Injectable } from '@nestjs/common';
import { LoadShedding } from 'nestjs-limit';
import type { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';

export const ON = { loadShedding: { maxWait: 500 } };
export const OVERLOADED = { statusCode: 503, code: 'OVERLOADED', retryAfter: 1 };

/** A dependency that answers its oldest call when a test says so. */
@Injectable()
export class Database {
  /** The note of each call that it has had. */
  readonly calls: unknown[] = [];
  private readonly open: (() => void)[] = [];
  private isFast = false;

  query(note?: unknown): Promise<string> {
    this.calls.push(note);
    return new Promise((resolve) => (this.isFast ? resolve('row') : this.open.push(() => resolve('row'))));
  }

  answerOne(): void {
    this.open.shift()!();
  }

  recover(): void {
    this.isFast = true;
    for (const answer of this.open.splice(0)) answer();
  }
}

export const until = (check: () => unknown) => eventually(check, { interval: 2 });

export interface Observed {
  app: INestApplicationContext;
  clock: ManualClock;
}

export function watch({ app }: Observed) {
  const shedding = app.get(LoadShedding);
  const waiting = () => Object.values(shedding.stats().queued).reduce((sum, count) => sum + count);
  return {
    shedding,
    database: app.get(Database),
    queued: (count: number) => until(() => waiting() === count),
  };
}

/** Sends three requests for each that the database answers, until their group has a limit, and leaves that limit full. */
export async function congest(observed: Observed, send: () => Promise<unknown>, group = 'default') {
  const { database, shedding } = watch(observed);
  const requests: Promise<unknown>[] = [];
  for (let answered = 0; !(group in shedding.stats().limits); answered++) {
    for (let sent = 0; sent < (answered < 8 ? 1 : 3); sent++) {
      const calls = database.calls.length;
      requests.push(send().catch(() => {}));
      await until(() => database.calls.length > calls);
    }
    await observed.clock.advance(answered < 8 ? 10 : 150);
    database.answerOne();
    await requests[answered];
  }
  database.calls.length = 0;
  return { answers: Promise.all(requests) };
}

/** Keeps a congested queue growing until it refuses, so that it is overloaded and has no room. */
export async function overload({ app, clock }: Observed, send: () => Promise<unknown>) {
  const shedding = app.get(LoadShedding);
  const seen = () => shedding.stats().queued.normal + shedding.stats().refused.normal;
  while (!shedding.stats().shedding) {
    const before = seen();
    send().catch(() => {});
    await until(() => seen() > before);
    await clock.advance(50);
  }
}
