// The lines of "Latest changes": how the changes of several replicas, and those that are stored, become one list.
import { type Change, MOST_CHANGES } from './report.js';

/** Replicas that make the same change within this time of each other are shown as one change. */
export const TOGETHER_MS = 1500;
/** Shedding that starts again within this time goes on with the same spell. */
const SPELL_GAP_MS = 60_000;

/** A change, and how many replicas made it. */
export type Line = Change & { replicas: number };

/** A spell is `'started'` while it lasts. Its age is that of its start. */
export const isSpell = ({ isShedding, stamp }: Omit<Change, 'agoMs'>): boolean =>
  isShedding === true && !stamp;

/** Keyed circuits and probes come by the hundred in a long incident, and would push its beginning off the page. */
export function replaces(change: Omit<Change, 'agoMs'>, old: Omit<Change, 'agoMs'>): boolean {
  if (change.stamp || old.breaker !== change.breaker || old.isKeyed !== change.isKeyed) return false;
  const isNextFailure = old.reason === 'probe-failed' && change.reason === 'probe-failed';
  return old.isKeyed || old.reason === 'probing' || isNextFailure;
}

/** One line in the making, and what each list last said of it. */
class Gathered {
  private readonly witnesses = new Map<readonly Change[], string>();
  private storedReplicas = 0;
  private endedAgoMs = Infinity;

  constructor(private readonly first: Change) {}

  get line(): Line {
    const { first, witnesses } = this;
    const replicas = Math.max(this.storedReplicas, witnesses.size);
    if (!isSpell(first)) return { ...first, replicas };
    const to = this.isOngoing ? 'started' : 'stopped';
    return { ...first, replicas, to, durationMs: first.agoMs - (this.isOngoing ? 0 : this.endedAgoMs) };
  }

  /** Changes are offered oldest first. `source` is the replica's list, or none for a stored line. */
  takes(change: Change, source: readonly Change[] | undefined): boolean {
    const { first } = this;
    if (isSpell(first))
      return isSpell(change) && (this.isOngoing || this.endedAgoMs - change.agoMs <= SPELL_GAP_MS);
    const hasSpoken = source ? this.witnesses.has(source) : this.storedReplicas > 0;
    return (
      !hasSpoken && isAlike(first, change) && (!!first.stamp || first.agoMs - change.agoMs <= TOGETHER_MS)
    );
  }

  add(change: Change | Line, source: readonly Change[] | undefined): void {
    if (source) this.witnesses.set(source, change.to);
    else this.storedReplicas = Math.max(this.storedReplicas, (change as Line).replicas);
    this.endedAgoMs = Math.min(this.endedAgoMs, change.agoMs - (change.durationMs ?? 0));
  }

  private get isOngoing(): boolean {
    return [...this.witnesses.values()].includes('started');
  }
}

const isAlike = (a: Change, b: Change): boolean =>
  (['breaker', 'limit', 'isShedding', 'isKeyed', 'to', 'reason', 'stamp'] as const).every(
    (field) => a[field] === b[field],
  );

/** Whether a stored line says all that this one does. A spell grows while it lasts. */
export const standsFor = (stored: Line, line: Line): boolean =>
  isAlike(stored, line) &&
  stored.replicas === line.replicas &&
  stored.agoMs - line.agoMs < TOGETHER_MS &&
  (!isSpell(line) || line.durationMs! - (stored.durationMs ?? 0) < TOGETHER_MS);

/** All lists are newest first. A stored line keeps its count of replicas, though those that made it have gone. */
export function linesOf(lists: readonly (readonly Change[])[], stored: readonly Line[] = []): Line[] {
  const changes = [
    ...stored.map((change) => ({ change, source: undefined })),
    ...lists.flatMap((source) => source.map((change) => ({ change, source }))),
  ];
  // What a replica found in force when it started counts only where nobody remembers more.
  const isKnown = (change: Change): boolean =>
    changes.some((other) => !other.change.isInherited && isAlike(other.change, change));
  const news = changes.filter(({ change }) => !change.isInherited || !isKnown(change));
  const gathered: Gathered[] = [];
  for (const { change, source } of news.reverse().sort((a, b) => b.change.agoMs - a.change.agoMs)) {
    const match = gathered.find((each) => each.takes(change, source)) ?? new Gathered(change);
    if (!gathered.includes(match)) gathered.push(match);
    match.add(change, source);
  }
  const lines = gathered.map(({ line }) => line).reverse();
  return lines
    .filter((old, index) => !lines.slice(0, index).some((line) => replaces(line, old)))
    .slice(0, MOST_CHANGES);
}
