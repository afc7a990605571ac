import type { KeyRef } from './operation.js';

/** A value for each stored key. Two lookups of strings that exist cost less than one of a string joined for it. */
export class KeyMap<T> {
  size = 0;
  private readonly byRule = new Map<string, Map<string, T>>();

  get({ rule, key }: { rule: Pick<KeyRef['rule'], 'id'>; key: string }): T | undefined {
    return this.byRule.get(rule.id)?.get(key);
  }

  /** It keeps the key's text: give it an `ownRef` if it outlasts the request. */
  set({ rule, key }: KeyRef, value: T): void {
    let values = this.byRule.get(rule.id);
    if (!values) this.byRule.set(rule.id, (values = new Map()));
    this.size -= values.size;
    this.size += values.set(key, value).size;
  }

  delete({ rule, key }: KeyRef): void {
    if (this.byRule.get(rule.id)?.delete(key)) this.size--;
  }

  clear(): void {
    this.byRule.clear();
    this.size = 0;
  }

  values(): T[] {
    return Array<T>().concat(...Array.from(this.byRule.values(), (values) => [...values.values()]));
  }
}
