import { describe, expect, it } from '@jest/globals';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { eventually } from '../../../../../test/support/eventually.js';
import { AttemptSignal } from './attempt-signal.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

function follower(source: AbortSignal): AbortSignal {
  const signal = new AttemptSignal().joinedWith({ signal: source, request: undefined });
  signal.addEventListener('abort', () => {});
  return signal;
}

describe('a signal that follows another', () => {
  it('starts aborted if that one is', () => {
    expect(follower(AbortSignal.abort('enough')).reason).toBe('enough');
  });

  it('is freed once it is dropped, listeners and all, and follows for as long as it is held', async () => {
    const source = new AbortController();
    const held = follower(source.signal);
    const dropped = new WeakRef(follower(source.signal));
    await eventually(() => (collectGarbage(), dropped.deref() === undefined));
    source.abort('enough');
    expect(held.reason).toBe('enough');
  });
});
