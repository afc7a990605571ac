import { createHash } from 'node:crypto';

/** A Lua script, and the digest by which Redis caches it. */
export class Script {
  readonly sha: string;

  constructor(
    readonly source: string,
    /** How the strings in its reply arrive. */
    readonly replies: 'text' | 'binary' = 'text',
  ) {
    this.sha = createHash('sha1').update(source).digest('hex');
  }
}

/** One run of a script. In a Cluster its keys, of which there is at least one, must share a slot. */
export interface ScriptCall {
  readonly script: Script;
  readonly keys: readonly string[];
  readonly args?: readonly (string | number)[];
  /** Whether its caller can send the keys one by one. It is then told at once that their slot is moving. */
  readonly isSplittable?: boolean;
  /** Whether it goes by EVAL even if Redis has it cached. */
  readonly isSentWhole?: boolean;
  /** Whether it follows an ASK redirection, which holds for one command. */
  readonly isAsked?: boolean;
}
