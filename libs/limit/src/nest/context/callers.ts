import type { ExecutionContext } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage } from 'node:http';
import type { ProxyTrust } from '../../config/module-schema.js';
import { readTerms, type Terms } from '../../context/wire.js';
import { canonicalAddress, forwardedAddress } from '../../limits/client-address.js';
import { PRIORITIES, type PriorityLevel } from '../../context/priority.js';
import type { Clock } from '../../time/clock.js';
import { adapterTrustOf } from '../internals/adapters.js';
import { grpcCallOf } from '../transports/rpc.js';
import { headersOfMessage } from '../transports/rpc-headers.js';
import type { Origin } from '../transports/transport.js';

/** Who sent a request, when, and as much of what it asks for as is believed. */
export interface Caller extends Terms {
  readonly arrivedAt: number;
  readonly isTrusted: boolean;
}

const ARRIVED_AT = Symbol('arrivedAt');
type Request = IncomingMessage & Origin & { [ARRIVED_AT]?: number };

const NO_TERMS = readTerms(() => undefined);

/** Anyone may lower a handler's own priority, and only a trusted caller may raise it. */
export const priorityFor = ({ priority, isTrusted }: Caller, own: PriorityLevel): PriorityLevel =>
  priority && (isTrusted || PRIORITIES.indexOf(priority) > PRIORITIES.indexOf(own)) ? priority : own;

/** Reads what callers ask for, on each transport. */
export class Callers {
  constructor(
    private readonly clock: Clock,
    private readonly trust: ProxyTrust | false,
    private readonly trustProxy: ProxyTrust | false,
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** The time that an HTTP request spends in middleware is part of its deadline. */
  noteArrival(request: Request): number {
    return (request[ARRIVED_AT] ??= this.clock.now());
  }

  /** A caller who asks for nothing. */
  silent(): Caller {
    return this.caller(NO_TERMS, false);
  }

  ofHttp(request: Request): Caller {
    const terms = readTerms((name) => request.headers[name]);
    const asks = terms.timeoutMs < Infinity || terms.priority || terms.isLaterCall;
    return this.caller(terms, Boolean(asks) && this.trusts(request), this.noteArrival(request));
  }

  /** For a request that is not, or not part of, an HTTP request. Whoever can reach a broker or a TCP port is trusted. */
  ofMessage(execution: ExecutionContext): Caller {
    if (execution.getType() !== 'rpc') return this.silent();
    const call = grpcCallOf(execution.getArgs());
    if (!call) {
      const headers = headersOfMessage(execution.getArgByIndex(1));
      return this.caller(
        readTerms((name) => headers[name]),
        true,
      );
    }
    const header = (name: string): string | undefined => call.metadata.get(name).join() || undefined;
    const terms = readTerms(header);
    // gRPC's deadline is on the wall clock.
    const timeoutMs = Math.min(terms.timeoutMs, Math.max(0, Number(call.getDeadline()) - Date.now()));
    const remoteAddress = call
      .getPeer()
      .replace(/:\d+$/, '')
      .replace(/^\[(.*)\]$/, '$1');
    const origin = { headers: { 'x-forwarded-for': header('x-forwarded-for') }, socket: { remoteAddress } };
    return this.caller({ ...terms, timeoutMs }, this.trusts(origin));
  }

  private caller(
    { timeoutMs, isStrangers, priority, isLaterCall }: Terms,
    isTrusted: boolean,
    arrivedAt = this.clock.now(),
  ): Caller {
    return {
      timeoutMs,
      isStrangers: isStrangers || !isTrusted,
      priority,
      isLaterCall: isLaterCall && isTrusted,
      isTrusted,
      arrivedAt,
    };
  }

  /** Unlike a limit's key, it never falls back on the proxy's own address, which is likely to be trusted. */
  private trusts({ headers, socket, ip }: Origin): boolean {
    if (!this.trust) return false;
    const [peer, forwardedFor] = [socket?.remoteAddress, headers?.['x-forwarded-for']];
    const forwarded = (): string | undefined => {
      // Fastify may give the proxy's address though it was told of the proxy.
      const proxies = this.trustProxy || (ip === peer && adapterTrustOf(this.adapterHost));
      return proxies ? forwardedAddress(peer, String(forwardedFor), proxies) : ip;
    };
    const address = canonicalAddress(forwardedFor ? forwarded() : peer, 128);
    return address !== undefined && this.trust(address, 0);
  }
}
