// A place in each HTTP server that comes before its body parser, and knows which route a request is for.
import { METHOD_METADATA } from '@nestjs/common/constants.js';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';

/** Where a request is going. */
export interface Destination {
  /** The function that Nest gave the server. It has a copy of its handler's metadata, or else its name. */
  readonly registered: { readonly name: string };
  /** Whether any of the app's middleware is yet to run. */
  readonly hasMiddlewareAhead: boolean;
}

/** An error that is given to `next` goes to Nest's global filters. */
export type BeforeBody<Response> = (
  request: object,
  response: Response,
  next: (error?: unknown) => void,
  destination: () => Destination | undefined,
) => void;

interface Layer {
  readonly name: string;
  readonly route?: {
    readonly path: unknown;
    readonly methods: Record<string, boolean>;
    readonly stack: { handle: Destination['registered'] }[];
  };
  match(path: string): unknown;
}

const isParser = ({ name }: Layer): boolean => /^(json|urlencoded|raw|text)Parser$/.test(name);

/** A module's middleware is registered as routes too. */
const isHandler = ({ route }: Layer): boolean =>
  route !== undefined && Reflect.hasMetadata(METHOD_METADATA, route.stack.at(-1)!.handle);

/** The handlers among these layers that serve a method, in order. */
function destinationsIn(layers: Layer[], method: string): [Layer, Destination | undefined][] {
  const serves = (layer: Layer): boolean =>
    isHandler(layer) && (layer.route!.methods[method.toLowerCase()] || layer.route!.methods._all);
  const middlewareAt = layers.findIndex((layer) => !isParser(layer) && !isHandler(layer));
  return layers.filter(serves).map((layer, _, all) => {
    const { path, stack } = layer.route!;
    const hasMiddlewareAhead = middlewareAt >= 0 && middlewareAt < layers.indexOf(layer);
    // Versions and hosts share a path, and each decides for itself whether to pass a request on.
    const isAlone = all.every((other) => other === layer || other.route!.path !== path);
    return [layer, isAlone ? { registered: stack.at(-1)!.handle, hasMiddlewareAhead } : undefined];
  });
}

/** Call it once the parser is registered. */
export function beforeExpressBody(adapter: AbstractHttpAdapter, hook: BeforeBody<ServerResponse>): void {
  const express = adapter.getInstance();
  const byMethod = new Map<string, ReturnType<typeof destinationsIn>>();

  function destinationOf({ method, path }: { method: string; path: string }): Destination | undefined {
    if (!byMethod.has(method))
      byMethod.set(method, destinationsIn(stack.slice(stack.indexOf(own) + 1), method));
    try {
      return byMethod.get(method)!.find(([layer]) => layer.match(path))?.[1];
    } catch {
      // The path cannot be decoded, which Express will say itself.
      return undefined;
    }
  }

  express.use(
    (
      request: IncomingMessage & { method: string; path: string },
      response: ServerResponse,
      next: () => void,
    ) => hook(request, response, next, () => destinationOf(request)),
  );
  // Express 4 throws at a read of `router`.
  const stack: Layer[] = (express._router ?? express.router).stack;
  const own = stack.at(-1)!;
  const parserAt = stack.findIndex(isParser);
  if (parserAt >= 0) stack.splice(parserAt, 0, stack.pop()!);
}

/** Call it before the routes are registered. Fastify runs all middleware before it reads a body. */
export function beforeFastifyBody<Reply>(adapter: AbstractHttpAdapter, hook: BeforeBody<Reply>): void {
  adapter
    .getInstance()
    .addHook('onRoute', (route: { handler: Destination['registered']; preParsing?: unknown }) => {
      const known: Destination = { registered: route.handler, hasMiddlewareAhead: false };
      const destination = (): Destination => known;
      const preParsing = (request: object, reply: Reply, _body: unknown, next: () => void): void =>
        hook(request, reply, next, destination);
      route.preParsing = [route.preParsing ?? [], preParsing].flat();
    });
}
