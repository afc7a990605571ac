import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import { isRelayed } from '../context/relayed.js';
import { LimitException } from '../exceptions.js';
import { transportOf } from './transports/index.js';

/** Gives exceptions from services a `Retry-After` over HTTP, and the transport's own error everywhere else. */
@Catch(LimitException)
export class LimitExceptionFilter implements ExceptionFilter {
  /** Called by Nest. */
  catch(exception: LimitException, host: ArgumentsHost): unknown {
    return transportOf(host).report(exception, host);
  }
}

/** Nest picks a filter by `instanceof`. */
class Relayed {
  static [Symbol.hasInstance](error: unknown): boolean {
    return isRelayed(error);
  }
}

/** @internal Does the same for another service's refusal in every app, unless one of the app's own filters takes it. */
@Catch(Relayed)
export class RelayedExceptionFilter extends LimitExceptionFilter {}
