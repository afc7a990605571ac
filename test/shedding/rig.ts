import { type INestApplicationContext, Injectable } from '@nestjs/common';
import { LoadShedding } from 'nestjs-limit';
import type { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';

export const ON = { loadShedding: true };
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

/** Lets requests queue at the database until their group has a limit, and leaves that limit full. */
export async function congest(observed: Observed, send: () => Promise<unknown>, group = 'default') {
  const { database, shedding } = watch(observed);
  const requests: Promise<unknown>[] = [];
  while (requests.length < 32) {
    const calls = database.calls.length;
    requests.push(send().catch(() => {}));
    await until(() => database.calls.length > calls);
  }
  for (let answered = 0; !(group in shedding.stats().limits); answered++) {
    await observed.clock.advance(20);
    database.answerOne();
    await requests[answered];
  }
  database.calls.length = 0;
  return { answers: Promise.all(requests) };
}
