import { jest } from '@jest/globals';
import { Get, Logger, Req, Res, Sse, UseGuards } from '@nestjs/common';
import { Query, ResolveField } from '@nestjs/graphql';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway, WebSocketServer } from '@nestjs/websockets';
import { kindOf } from '../discovery.js';
import { setDistance } from './container.js';
import * as metadata from './metadata.js';

const [first, own, last] = [1, 2, 3].map((id) => ({ id, canActivate: () => true }));

@WebSocketGateway()
class Handlers {
  @WebSocketServer() server: unknown;
  @Get() @UseGuards(own) route(@Req() _request: unknown, @Res({ passthrough: true }) _response: unknown) {}
  @Sse() stream() {}
  @Query(() => String) query() {}
  @ResolveField(() => String) field() {}
  @SubscribeMessage('a') gateway() {}
  @MessagePattern('a') message() {}
  @EventPattern('b') event() {}
}
const handlers: Record<string, any> = Handlers.prototype;

describe("Nest's private parts", () => {
  it.each([
    ['route', 'route'],
    ['stream', 'route'],
    ['query', 'resolver'],
    ['field', 'field'],
    ['gateway', 'gateway'],
    ['message', 'microservice'],
    ['event', 'microservice'],
  ])('mark %s as a %s', (name, kind) => {
    expect(kindOf(handlers[name])).toBe(kind);
    expect(metadata.isSse(handlers[name])).toBe(name === 'stream');
    expect(metadata.isEventHandler(handlers[name])).toBe(name === 'event');
  });

  it("show a route's @Res()", () => {
    expect(metadata.resParameterOf(handlers, 'route')).toEqual({ index: 1, isPassthrough: true });
    expect(metadata.resParameterOf(handlers, 'stream')).toBeUndefined();
  });

  it('take a guard at either end, once', () => {
    for (let i = 0; i < 2; i++) {
      metadata.bindFirst('guards', first, handlers.route);
      metadata.bindLast('guards', last, handlers.route);
    }
    expect(metadata.enhancersOn('guards', handlers.route)).toEqual([first, own, last]);
  });

  it('mark a property as @WebSocketServer() does', () => {
    metadata.onGatewayServer(Handlers, 'test', () => {});
    const [ours] = Object.keys(handlers).filter((key) => key.startsWith('nestjs-limit'));
    expect(Reflect.getMetadataKeys(handlers, 'server')).toContain(Reflect.getMetadataKeys(handlers, ours)[0]);
  });

  it('are reported when they are gone', () => {
    const error = jest.spyOn(Logger.prototype, 'error').mockImplementation(() => {});
    setDistance(new Map([['id', { metatype: Handlers }]]) as never, Handlers, 1);
    expect(error).toHaveBeenCalledWith(expect.stringContaining('no Module.distance'));
    error.mockRestore();
  });
});
