// Never run: the type checker holds the decorators to what they accept and refuse.
import { applyDecorators, Get } from '@nestjs/common';
import { type Observable, of } from 'rxjs';
import { CircuitBreaker, Pace } from 'nestjs-limit';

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
