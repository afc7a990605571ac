// Never run: the type checker holds the decorators to what they accept and refuse.
import { applyDecorators, Get } from '@nestjs/common';
import { type Observable, of } from 'rxjs';
import { type Breaker, CircuitBreaker, Pace } from 'nestjs-limit';

const Outgoing = () => applyDecorators(CircuitBreaker('api'), Pace('api'), Get());
const Resilient = (): MethodDecorator => CircuitBreaker({ retry: {} });

export class Accepted {
  @CircuitBreaker({ key: (url: URL) => url.host, fallback: (error: Error, url: URL) => [error, url] })
  async promise(_url: URL) {}

  @Pace('api', { cost: (count: number) => count })
  observable(count: number): Observable<number> {
    return of(count);
  }

  @CircuitBreaker({ isFailureResult: ({ ok }: Response) => !ok })
  async generic<T>(value: T) {
    return value;
  }

  @CircuitBreaker({ isFailureResult: async (chunk: string) => chunk === '', deadline: '5s' })
  @Pace('api')
  async *generator() {
    yield 'chunk';
  }

  @Outgoing()
  async composed() {}

  @Resilient()
  protected async named() {}
}

export class Refused {
  // @ts-expect-error It gives neither a Promise nor an Observable.
  @CircuitBreaker()
  plain() {
    return 1;
  }

  // @ts-expect-error Nor is a synchronous generator a stream.
  @Pace('api')
  *generator() {}

  // @ts-expect-error A named breaker's fields are set in the module.
  @CircuitBreaker('api', { openFor: '5s' })
  async shared() {}
}

export async function executing<T>(breaker: Breaker, work: () => Promise<T>, untyped: () => Promise<any>) {
  const last: number = await breaker.execute(() => of(1));
  const later: number = await breaker.execute(async () => of(1), { fallback: () => of(2) });
  const stream: Observable<number | null> = breaker.execute(() => of(1), {
    returns: 'observable',
    fallback: () => null,
  });
  const generic: T = await breaker.execute(work);
  const anything: string = await breaker.execute(untyped);
  const either: string | number[] = await breaker.execute(async () => 'a', { fallback: () => [1] });
  const maybe: string | null = await breaker.execute(async () => (last ? 'a' : null));
  // @ts-expect-error It has been subscribed to.
  const unread: Observable<number> = await breaker.execute(() => of(1));
  return [later, stream, generic, anything, either, maybe, unread];
}
