import { z } from 'zod';
import { parse } from '../../config/problems.js';
import { choice, fields, wholeNumber } from '../../config/values.js';
import type { Runtime } from '../../runtime.js';
import { storedKey } from '../../storage/stored-key.js';
import { Wakeup } from '../../time/wakeup.js';
import { Sketch } from './sketch.js';

/** One key's use of a limit over the last five minutes. */
export interface TopKey {
  /** A key of more than 128 characters is given as `#` and its SHA-256. */
  key: string;
  /** Allowed or not. */
  calls: number;
  /** Those that were refused, or would have been but for `dryRun`. */
  refused: number;
}

/** The options of `top()`. */
export interface TopOptions {
  /** What to rank by. `'refused'` leaves out keys that had no refusal. Default `'refused'`. */
  by?: 'refused' | 'calls';
  /** How many keys at most, up to 1,000. Default 10. */
  count?: number;
}

const MINUTE_MS = 60_000;
const KEPT_MS = 5 * MINUTE_MS;
const LONGEST_KEY = 128;
/** A replica names this many keys beyond those asked for, since a key can lead the fleet without leading anywhere. */
const RUNNERS_UP = 250;

const optionsSchema = fields({
  by: choice('refused', 'calls').default('refused'),
  count: wholeNumber(1, 1000).default(10),
});
const questionSchema = z.object({
  by: z.enum(['refused', 'calls']),
  count: z.number(),
  /** Absent for all keys. */
  keys: z.array(z.string()).optional(),
});
type Question = z.output<typeof questionSchema>;
const answerSchema = z.array(z.object({ key: z.string(), calls: z.number(), refused: z.number() }));

/** The two outcomes are counted apart, so that a few refusals are not lost among many calls. */
interface Minute {
  readonly startedAt: number;
  readonly allowed: Sketch;
  readonly refused: Sketch;
}

/** @internal The heaviest keys of one limit. Each replica counts its own, and they are added up when somebody asks. */
export class TopKeys {
  private readonly topic: string;
  private minutes: Minute[] = [];
  private current?: Minute;
  private readonly minuteEnd: Wakeup;

  constructor(
    private readonly runtime: Runtime,
    name: string,
  ) {
    this.topic = `top-keys:${name}`;
    runtime.onStop(runtime.session.storage.bus.answer(this.topic, (question) => this.answer(question)));
    this.minuteEnd = new Wakeup(runtime.clock, () => this.endMinute());
    runtime.onStop(() => this.minuteEnd.stop());
  }

  record(key: string, isRefused: boolean): void {
    const minute = this.current ?? this.beginMinute();
    (isRefused ? minute.refused : minute.allowed).add(key.length > LONGEST_KEY ? storedKey(key) : key);
  }

  async top(options: TopOptions = {}): Promise<TopKey[]> {
    const { by, count } = parse(optionsSchema, options, 'top');
    await this.runtime.session.start();
    const most = count + RUNNERS_UP;
    const answers = await this.ask({ by, count: most });
    const leaders = leadersOf(answers, by, count);
    if (leaders.length === 0 || answers.every(({ length }) => length < most)) return leaders;
    // A replica that had more keys than it named may have calls of these among the rest.
    return leadersOf(await this.ask({ by, count, keys: leaders.map(({ key }) => key) }), by, count);
  }

  private async ask(question: Question): Promise<TopKey[][]> {
    const answers = await this.runtime.session.storage.bus.ask(this.topic, question);
    return answers.map((answer) => answerSchema.safeParse(answer).data ?? []);
  }

  /** Keys that had no refusal here are named too, since another replica may have refused them. */
  private answer(question: unknown): TopKey[] {
    const { data } = questionSchema.safeParse(question);
    if (!data) return [];
    const counts: TopKey[] = [];
    for (const { allowed, refused } of this.recentMinutes()) {
      allowed.forEach((key, calls) => counts.push({ key, calls, refused: 0 }));
      refused.forEach((key, calls) => counts.push({ key, calls, refused: calls }));
    }
    const asked = data.keys && new Set(data.keys);
    return ranked(asked ? counts.filter(({ key }) => asked.has(key)) : counts, data.by, data.count);
  }

  private beginMinute(): Minute {
    this.current = { startedAt: this.runtime.clock.now(), allowed: new Sketch(), refused: new Sketch() };
    this.minutes = [...this.recentMinutes(), this.current];
    this.minuteEnd.cancel();
    this.minuteEnd.within(MINUTE_MS);
    return this.current;
  }

  /** Goes on without traffic until nothing is left, since keys are personal data. */
  private endMinute(): void {
    this.current?.allowed.shrink();
    this.current?.refused.shrink();
    this.current = undefined;
    this.minutes = this.recentMinutes();
    if (this.minutes.length > 0) this.minuteEnd.within(MINUTE_MS);
  }

  private recentMinutes(): Minute[] {
    const since = this.runtime.clock.now() - KEPT_MS;
    return this.minutes.filter(({ startedAt }) => startedAt > since);
  }
}

const leadersOf = (answers: TopKey[][], by: Question['by'], count: number): TopKey[] =>
  ranked(answers.flat(), by, count).filter((total) => total[by] > 0);

/** Adds up the counts by key. Ties go by calls and then by key, so that every replica gives one order. */
function ranked(counts: TopKey[], by: Question['by'], most: number): TopKey[] {
  const totals = new Map<string, TopKey>();
  for (const { key, calls, refused } of counts) {
    const total = totals.get(key) ?? { calls: 0, refused: 0 };
    totals.set(key, { key, calls: total.calls + calls, refused: total.refused + refused });
  }
  return [...totals.values()]
    .sort((a, b) => b[by] - a[by] || b.calls - a.calls || (a.key < b.key ? -1 : 1))
    .slice(0, most);
}
