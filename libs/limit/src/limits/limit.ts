import type { LimitOptions, StorageErrorPolicy } from '../config/limit-options.js';
import { limitOverrideSchema, limitSchema, type LimitSettings } from '../config/limit-schema.js';
import { merge } from '../config/merge.js';
import { parse } from '../config/problems.js';
import type { Rule } from '../storage/operation.js';
import type { Account, Tally } from './entry.js';
import { ruleOf } from './rule.js';

/** A limit as it stands: its options, under any live override. */
export class Limit implements Account {
  settings!: LimitSettings;
  rule!: Rule;
  onStorageError!: StorageErrorPolicy;

  constructor(
    readonly name: string,
    private readonly options: LimitOptions,
    private readonly defaultPolicy: StorageErrorPolicy,
    readonly tally: Tally,
  ) {
    this.use(parse(limitSchema, options, name));
  }

  /** The settings that these override fields would give. Throws if they are bad, alone or with the rest. */
  settingsWith(fields: unknown): LimitSettings {
    parse(limitOverrideSchema, fields, this.name);
    return parse(limitSchema, merge(this.options, fields), this.name);
  }

  use(settings: LimitSettings): void {
    this.settings = settings;
    this.rule = ruleOf(this.name, this.settings);
    this.onStorageError = this.settings.onStorageError ?? this.defaultPolicy;
  }
}
