import { asLiteral } from './config/literal.js';
import type { Duration } from './config/value-types.js';
import type { Runtime } from './runtime.js';
import type { ChangeInForce } from './storage/live-changes.js';

/** Something whose settings an operator can change for a while. */
export interface Overridable<Settings> {
  readonly name: string;
  /** The settings that these override fields would give. Throws if they are bad, alone or with the rest. */
  settingsWith(fields: unknown): Settings;
  /** Puts the settings in force. `fields` are the override's, if there is one. */
  use(settings: Settings, fields: unknown): void;
}

/** The override of one limit, breaker or other part, which reaches every replica through the storage. */
export class LiveOverride<Settings> {
  current: ChangeInForce | undefined = undefined;
  private readonly id: string;

  /** `kind` begins the stored id. */
  constructor(
    private readonly runtime: Runtime,
    kind: string,
    private readonly target: Overridable<Settings>,
  ) {
    this.id = `${kind}:${target.name}`;
  }

  /** Starts to apply the overrides that any replica sets. */
  follow(): void {
    this.runtime.changes.watch(this.id, (change) => this.apply(change));
  }

  async set(fields: object, duration: Duration): Promise<void> {
    this.target.settingsWith(fields);
    await this.runtime.change(this.target.name, this.id, { ...asLiteral(fields) }, duration);
  }

  restore(): Promise<void> {
    return this.runtime.endChange(this.target.name, this.id);
  }

  /** For when the settings underneath have changed. */
  reapply(): void {
    this.apply(this.current);
  }

  private apply(change: ChangeInForce | undefined): void {
    const settings = this.target.settingsWith(change ? change.value : {});
    this.current = change;
    this.target.use(settings, change?.value);
  }
}
