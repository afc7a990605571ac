/** What became of a batch. It is in doubt if it left the socket and no clear answer came. */
export type Fate = 'ran' | 'did-not-run' | 'in-doubt';

/** What this process tells Redis of one key, ahead of a batch's steps. */
export interface Note {
  readonly numbers: readonly number[];
  finish(fate: Fate): void;
}
