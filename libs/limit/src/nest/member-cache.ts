import type { Type } from '@nestjs/common';
import { type Handler, methodBehind } from './discovery.js';

/**
 * Works something out once for each handler of each class. A subclass has an entry of its own for what it inherits,
 * and a tracing wrapper shares the entry of the method that it wraps.
 */
export class MemberCache<Member extends Handler, Value> {
  private readonly byType = new WeakMap<Type, WeakMap<Member, Value>>();

  constructor(private readonly create: (type: Type, member: Member) => Value) {}

  get(type: Type, member: Member): Value {
    let values = this.byType.get(type);
    if (!values) this.byType.set(type, (values = new WeakMap()));
    let value = values.get(member);
    if (value === undefined) {
      const method = methodBehind(type, member) as Member;
      value = method === member ? this.create(type, member) : this.get(type, method);
      values.set(member, value);
    }
    return value;
  }

  /** Lets a method that has replaced another share its entry. */
  replace(type: Type, member: Member, replacement: Member): void {
    const value = this.get(type, member);
    this.byType.get(type)!.set(replacement, value);
  }
}
