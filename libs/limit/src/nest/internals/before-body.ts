// A place in each HTTP server that comes before its body parser, and knows which route a request is for.
import { METHOD_METADATA } from '@nestjs/common/constants.js';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { IncomingMessage, ServerResponse } from 'node:http';

type Registered = { readonly name: string };
type Next = (error?: unknown) => void;

/** `route` finds the function that Nest registered for the request, which has a copy of its handler's metadata. */
export type BeforeBody<Request, Response> = (
  request: Request,
  response: Response,
  next: Next,
  route: (request: Request) => Registered | undefined,
) => void;

interface Layer {
  readonly name: string;
  readonly route?: {
    readonly path: unknown;
    readonly methods: Record<string, boolean>;
    readonly stack: { handle: Registered }[];
  };
  match(path: string): unknown;
}

/** A module's middleware is registered as routes too. */
const isHandler = (registered: Registered): boolean => Reflect.hasMetadata(METHOD_METADATA, registered);

const PARSERS = ['jsonParser', 'urlencodedParser', 'rawParser', 'textParser'];

/** Call it once the parser is registered. Middleware that the app has put behind the parser is yet to run. */
export function beforeExpressBody(
  adapter: AbstractHttpAdapter,
  hook: BeforeBody<IncomingMessage, ServerResponse>,
): void {
  const express = adapter.getInstance();
  // Express 4 throws at a read of `router`.
  const stack: Layer[] = (express._router ?? express.router).stack;
  const at = stack.findIndex(({ name }) => PARSERS.includes(name));
  if (at < 0) return;

  function routeOf({ method, path }: IncomingMessage & { path?: string }): Registered | undefined {
    try {
      const verb = method!.toLowerCase();
      const serves = ({ route }: Layer): boolean =>
        Boolean(route?.methods[verb] || route?.methods._all) && isHandler(route!.stack.at(-1)!.handle);
      const { route } = stack.find((layer) => serves(layer) && layer.match(path!)) ?? {};
      // Versions and hosts share a path, and each decides for itself whether to pass the request on.
      const isAlone =
        stack.filter((layer) => serves(layer) && layer.route!.path === route?.path).length === 1;
      return isAlone ? route!.stack.at(-1)!.handle : undefined;
    } catch {
      // The path cannot be decoded, which Express will say itself.
      return undefined;
    }
  }

  express.use((request: IncomingMessage, response: ServerResponse, next: Next) =>
    hook(request, response, next, routeOf),
  );
  stack.splice(at, 0, stack.pop()!);
}

type FastifyRequest = { readonly raw: IncomingMessage };

/** Call it before the routes are registered. All middleware has run by then, and an error goes to Nest's global filters. */
export function beforeFastifyBody<Reply>(
  adapter: AbstractHttpAdapter,
  hook: BeforeBody<FastifyRequest, Reply>,
): void {
  adapter
    .getInstance()
    .addHook('onRoute', (route: { method: unknown; handler: Registered; preParsing?: unknown }) => {
      if (route.method === 'GET' || route.method === 'HEAD') return;
      const routeOf = (): Registered => route.handler;
      const preParsing = (request: FastifyRequest, reply: Reply, _body: unknown, next: Next): void =>
        hook(request, reply, next, routeOf);
      route.preParsing = [route.preParsing ?? [], preParsing].flat();
    });
}
