import { describe, expect, it } from '@jest/globals';
import { BadRequestException, HttpException, ServiceUnavailableException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import { GraphQLError } from 'graphql';
import { z } from 'zod';
import { isDependencyFault, isHandlerFault, isSteering } from './failures.js';

const errorWith = (fields) => Object.assign(new Error('It failed'), fields);
const graphqlError = (extensions, originalError?) =>
  new GraphQLError('It failed', { extensions, originalError });
const REFUSED = errorWith({ code: 'ECONNREFUSED' });
const DUPLICATE = errorWith({ code: '23505' });
const circle = new Error('It failed');
circle.cause = circle;

// The real errors of drivers and SDKs are in test/drivers/.
describe('the default isFailure', () => {
  it.each<[string, unknown]>([
    ['an HttpException of 400', new BadRequestException()],
    ['a status of 404', errorWith({ status: 404 })],
    ['a statusCode of 499', errorWith({ statusCode: 499 })],
    ["a response's status of 401", errorWith({ response: { status: 401 } })],
    ["gRPC's NOT_FOUND", errorWith({ code: 5, details: 'No such order' })],
    ['an RpcException with a message', new RpcException('No such order')],
    ["an RpcException with gRPC's INVALID_ARGUMENT", new RpcException({ code: 3 })],
    ['a WsException with a message', new WsException('Not allowed')],
    ['a GraphQLError with no code', graphqlError({})],
    ['a GraphQLError for bad input', graphqlError({ code: 'BAD_USER_INPUT' })],
    ['one around the error of a parser', graphqlError({ code: 'BAD_USER_INPUT' }, new TypeError())],
    ['a redirect that was not followed', errorWith({ response: { status: 302 } })],
    ['a status of 304', errorWith({ status: 304 })],
    ['a 400 about a rate limit', errorWith({ status: 400, code: 'INVALID_RATE_LIMIT' })],
    ['a 400 around a connection error', new BadRequestException('', { cause: REFUSED })],
    ['a plain error around a duplicate', errorWith({ cause: errorWith({ cause: DUPLICATE }) })],
    ['an RpcException around a duplicate', new RpcException(DUPLICATE)],
    ['an RpcException around a 400', new RpcException(new BadRequestException())],
    ['an RpcException with an unknown code', new RpcException({ code: 'OUT_OF_STOCK' })],
    ["an RpcException around a remote one's text", new RpcException({ status: 'error', message: 'No' })],
  ])('ignores %s', (_, error) => {
    expect([isDependencyFault(error), isHandlerFault(error)]).toEqual([false, false]);
  });

  it.each<[string, unknown]>([
    ['a plain error', new Error('It failed')],
    ['undefined', undefined],
    ['an HttpException of 503', new ServiceUnavailableException()],
    ['an HttpException of 408', new HttpException('Too slow', 408)],
    ['a status of 429', errorWith({ status: 429 })],
    ["a process's exit status", errorWith({ status: 1 })],
    ["a driver's error whose number happens to be gRPC's", errorWith({ code: 6 })],
    ['a failed DNS look-up, even as a bare object', { code: 'ENOTFOUND' }],
    ["an abort that is not the caller's", new DOMException('Aborted', 'AbortError')],
    ["gRPC's UNAVAILABLE", errorWith({ code: 14, details: 'No connection' })],
    ["an RpcException with gRPC's INTERNAL", new RpcException({ code: 13 })],
    ['an RpcException with a status of 500', new RpcException({ statusCode: 500 })],
    ['a WsException with a server code', new WsException({ code: 'SERVICE_UNAVAILABLE' })],
    ['a GraphQLError with a server code', graphqlError({ code: 'INTERNAL_SERVER_ERROR' })],
    ['a GraphQLError of a gateway', graphqlError({ code: 'DOWNSTREAM_SERVICE_ERROR' })],
    ["a GraphQLError with a socket's code", graphqlError({ code: 'ECONNREFUSED' })],
    ['a GraphQLError with a status of 502', graphqlError({ http: { status: 502 } })],
    ['a GraphQLError with no code around a connection error', graphqlError({}, REFUSED)],
    ['throttling with a status of 400', errorWith({ status: 400, code: 'rate_limit_exceeded' })],
    ['what AWS marks as throttling', errorWith({ status: 400, $retryable: { throttling: true } })],
    ['a 503 around a duplicate', new ServiceUnavailableException('', { cause: DUPLICATE })],
    ["a validation of the dependency's answer", errorWith({ name: 'ValidationError', errors: [] })],
    ['a circle of causes', circle],
    ['an RpcException around a connection error', new RpcException(REFUSED)],
    ['an RpcException around a copy of one', new RpcException({ ...REFUSED })],
    ['an RpcException around a plain error', new RpcException(new Error('Connection terminated'))],
    [
      'an RpcException around a remote crash',
      new RpcException({ status: 'error', message: 'Internal server error' }),
    ],
    ['a WsException around a connection error', new WsException(REFUSED)],
    [
      "a MongoDB error as a bare object, whose code is gRPC's",
      { ok: 0, code: 6, codeName: 'HostUnreachable' },
    ],
    ["a deadlock in an RpcException's payload", new RpcException({ code: '40P01', severity: 'ERROR' })],
  ])('counts %s', (_, error) => {
    expect([isDependencyFault(error), isHandlerFault(error)]).toEqual([true, true]);
  });
});

it("a failed validation blames a handler's client, but may be of a method's answer", () => {
  const { error } = z.number().safeParse('one');
  expect([isHandlerFault(error), isDependencyFault(error)]).toEqual([false, true]);
});

it('an HttpException steers only below 400, and no look at an error throws', () => {
  const hostile = new Proxy({}, { get: () => JSON.parse('') });
  const errors = [
    new HttpException('', 302),
    new HttpException('', 202),
    new BadRequestException(),
    hostile,
    null,
  ];
  expect(errors.map(isSteering)).toEqual([true, true, false, false, false]);
});

describe('throttling in a handler', () => {
  const tooMany = (cause?) => new HttpException('Slow down', 429, { cause });
  const FROM_DEPENDENCY = errorWith({ response: { status: 429 } });

  it.each<[string, unknown]>([
    ['an HttpException', tooMany()],
    ['one around an error of its own', tooMany(new Error('Too many logins'))],
    ['an RpcException with a status', new RpcException({ statusCode: 429 })],
    ["an RpcException with gRPC's RESOURCE_EXHAUSTED", new RpcException({ code: 8 })],
    ['an RpcException around an HttpException', new RpcException(tooMany())],
    ['a WsException', new WsException({ code: 'RATE_LIMITED' })],
    ['a GraphQLError', graphqlError({ http: { status: 429 } })],
  ])('is its own answer as %s, which only a handler may give', (_, error) => {
    expect([isHandlerFault(error), isDependencyFault(error)]).toEqual([false, true]);
  });

  it.each<[string, unknown]>([
    ['the cause of an HttpException', tooMany(FROM_DEPENDENCY)],
    ['what an RpcException wraps', new RpcException(FROM_DEPENDENCY)],
    ["a gRPC client's error", errorWith({ code: 8, details: 'Slow down' })],
    ["a ClientProxy's error", { statusCode: 429 }],
    ["a ClientProxy's error with a status of 'error'", { status: 'error', statusCode: 429 }],
  ])("is a dependency's as %s", (_, error) => {
    expect(isHandlerFault(error)).toBe(true);
  });
});
