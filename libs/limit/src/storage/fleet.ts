import type { CircuitState, TransitionReason } from '../events.js';

export interface Totals {
  readonly calls: number;
  readonly failures: number;
  readonly slowCalls: number;
}

/** What a replica has seen of a dependency. */
export interface Report extends Totals {
  readonly failuresInARow: number;
}

/** The settings by which the fleet decides. Rates are parts per million, and times milliseconds. */
export interface FleetRule {
  readonly failureRate: number;
  readonly slowCallRate: number;
  readonly minimumCalls: number;
  readonly consecutiveFailures: number;
  readonly window: number;
  readonly quorum: number | 'majority';
  readonly probes: number;
  readonly openFor: number;
  readonly maxOpenFor: number;
}

/** The fleet's circuit, as last read. */
export interface FleetRecord {
  /** Changes with each transition. A report carries it, and counts only while it stands. */
  readonly id: string;
  readonly state: CircuitState;
  /** Why it last opened or closed. */
  readonly reason: TransitionReason;
  /** The present open time, which doubles. */
  readonly openForMs: number;
  /** The replica whose failed probe opened it. */
  readonly failedBy?: string;
  /** Whether another replica is there to take the next probe. */
  readonly hasVolunteer: boolean;
  /** The replicas whose probes failed last. They let the others go first. */
  readonly yielding?: readonly string[];
  /** While half-open, the probes under way. */
  readonly leases?: Readonly<Record<string, unknown>>;
  /** The state that an operator holds for one key. */
  readonly force?: { readonly state: 'open' | 'closed'; remainingMs(): number };
  /** Milliseconds until a probe can be claimed; negative once that time has passed. */
  probeInMs(): number;
  /** Tells a record that has run its time from one that Redis has lost. */
  hasExpired(): boolean;
}

/** A circuit that the fleet holds no record of is closed, and has this id. */
export const NO_RECORD = '';

export type ProbeResult = 'passed' | 'failed' | 'ignored';

/** What one replica says of one circuit. */
export type FleetMessage =
  /** A `report` is judged by the rule. `counts` are only stored, which is far cheaper. */
  | { readonly type: 'report' | 'counts'; readonly report: Report }
  | { readonly type: 'refusing' }
  | { readonly type: 'pause'; readonly delayMs: number }
  | { readonly type: 'claim' | 'renew'; readonly lease: string; readonly leaseMs: number }
  | { readonly type: 'verdict'; readonly lease: string; readonly verdict: ProbeResult }
  | { readonly type: 'volunteer' }
  | {
      readonly type: 'reopen';
      readonly id: string;
      readonly reason: TransitionReason;
      readonly openForMs: number;
      readonly probeInMs: number;
    }
  | {
      readonly type: 'close';
      readonly reason: TransitionReason;
      readonly force?: KeyForce;
      /** Whether it only replaces a record that Redis has lost. */
      readonly isLost?: boolean;
    };

export interface KeyForce {
  readonly state: 'open' | 'closed';
  readonly durationMs: number;
}

export interface FleetReply extends Totals {
  /** Whether a claim was granted. */
  readonly granted: boolean;
  /** Whether a report came before the other replicas had time to answer, and should be repeated. */
  readonly isEarly: boolean;
  /** The sender, and the other replicas whose reports make up the totals. */
  readonly replicas: number;
}

export interface FleetSender {
  readonly breaker: string;
  readonly key: string | undefined;
  readonly replica: string;
  readonly recordId: string;
  readonly rule: FleetRule;
}

/** Takes a circuit's record, or `undefined` if it has none. */
export type RecordWatcher = (record: FleetRecord | undefined, key: string | undefined) => void;

/** Circuits that replicas share. */
export interface FleetCircuits {
  /** Whether the records can be read and written now. */
  readonly reachable: boolean;
  /** Whether a replica that is idle may send anything. */
  readonly heartbeat: boolean;
  /** Calls back with a breaker's records as known now, when they change, and after an outage. Gives the way to stop. */
  watch(breaker: string, watcher: RecordWatcher): () => void;
  /** One atomic step. Watchers hear of its effect before it resolves. Gives `undefined` during an outage. */
  send(sender: FleetSender, message: FleetMessage): Promise<FleetReply | undefined>;
}

/** The circuit of each breaker, and beside them those of breakers' keys. */
export interface Fleet extends FleetCircuits {
  readonly byKey: FleetCircuits;
}
