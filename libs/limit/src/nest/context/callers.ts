import type { ExecutionContext } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage } from 'node:http';
import type { Configuration } from '../../config/environments.js';
import { PRIORITIES, type PriorityLevel } from '../../context/request-context.js';
import { readTerms, type Terms } from '../../context/wire.js';
import { canonicalAddress, forwardedAddress } from '../../limits/client-address.js';
import type { Clock } from '../../time/clock.js';
import { adapterTrustOf } from '../internals/adapters.js';
import { grpcCallOf, headersOfMessage } from '../transports/rpc.js';
import type { Origin } from '../transports/transport.js';

/** Who sent a request, when, and as much of what it asks for as is believed. */
export interface Caller extends Terms {
  readonly arrivedAt: number;
  readonly isTrusted: boolean;
}

const ARRIVED_AT = Symbol('arrivedAt');
type Request = IncomingMessage & Origin & { [ARRIVED_AT]?: number };

/** Anyone may lower a handler's own priority, and only a trusted caller may raise it. */
export const priorityFor = ({ priority, isTrusted }: Caller, own: PriorityLevel): PriorityLevel =>
  priority && (isTrusted || PRIORITIES.indexOf(priority) > PRIORITIES.indexOf(own)) ? priority : own;

/** Reads what callers ask for, on each transport. */
export class Callers {
  constructor(
    private readonly clock: Clock,
    private readonly settings: Configuration['settings'],
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** The time that an HTTP request spends in middleware is part of its deadline. */
  noteArrival(request: Request): number {
    return (request[ARRIVED_AT] ??= this.clock.now());
  }

  ofHttp(request: Request): Caller {
    const terms = readTerms(request.headers);
    const asks = terms.timeoutMs < Infinity || terms.priority || terms.isLaterCall;
    return this.caller(terms, Boolean(asks) && this.trusts(request), this.noteArrival(request));
  }

  /** For a request that `ofHttp` has not seen. Whoever can reach a broker or a TCP port is trusted. */
  ofMessage(execution: ExecutionContext): Caller {
    if (!this.settings.propagation || execution.getType() !== 'rpc') return this.caller(readTerms({}), false);
    const [call, headers] = [grpcCallOf(execution.getArgs()), headersOfMessage(execution.getArgs())];
    const terms = readTerms(headers);
    if (!call) return this.caller(terms, true);
    // gRPC's deadline is on the wall clock.
    const timeoutMs = Math.min(terms.timeoutMs, Math.max(0, Number(call.getDeadline()) - Date.now()));
    const remoteAddress = call.getPeer().replaceAll(/^\[|\]?:\d+$/g, '');
    return this.caller({ ...terms, timeoutMs }, this.trusts({ headers, socket: { remoteAddress } }));
  }

  private caller(terms: Terms, isTrusted: boolean, arrivedAt = this.clock.now()): Caller {
    const { timeoutMs, priority } = terms;
    const [isStrangers, isLaterCall] = [terms.isStrangers || !isTrusted, terms.isLaterCall && isTrusted];
    return { timeoutMs, priority, isStrangers, isLaterCall, isTrusted, arrivedAt };
  }

  /** Unlike a limit's key, it never falls back on the proxy's own address, which is likely to be trusted. */
  private trusts({ headers, socket, ip }: Origin): boolean {
    const trust = this.settings.propagation?.trust;
    if (!trust) return false;
    const [peer, forwardedFor] = [socket?.remoteAddress, headers?.['x-forwarded-for']];
    const forwarded = (): string | undefined => {
      // Fastify may give the proxy's address though it was told of the proxy.
      const proxies = this.settings.trustProxy || (ip === peer && adapterTrustOf(this.adapterHost));
      return proxies ? forwardedAddress(peer, String(forwardedFor), proxies) : ip;
    };
    const address = canonicalAddress(forwardedFor ? forwarded() : peer, 128);
    return address !== undefined && trust(address, 0);
  }
}
