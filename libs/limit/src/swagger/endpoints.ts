import type { INestApplication, Type } from '@nestjs/common';
import { type Handler, kindOf, methodsOf } from '../nest/discovery.js';
import { httpRoutesOf, swaggerNotesOf } from '../nest/internals/http-routes.js';

interface Endpoint {
  readonly type: Type;
  readonly handler: Handler;
}

export interface Operation {
  operationId?: string;
  description?: string;
  responses: Record<string, { $ref?: string; headers?: object } | undefined>;
}

const documentedIn = (type: Type): Handler[] =>
  methodsOf(type).filter(
    (handler) => kindOf(handler) === 'route' && !swaggerNotesOf(type, handler).isExcluded,
  );

/** The endpoint that each operation among the paths of an OpenAPI document describes. */
export function endpointsOf(paths: object, app: INestApplication, prefix: string): Map<Operation, Endpoint> {
  const endpoints = [...httpRoutesOf(app, prefix, documentedIn)];
  const templates = endpoints.map(({ path }) => comparable(templateOf(path)));
  const matches = new Map<Operation, Endpoint>();
  for (const [path, item] of Object.entries(paths)) {
    const template = comparable(path);
    const atPath = endpoints.filter((_, i) => templates[i] === template);
    // OpenAPI 3.2 keeps the rarer methods apart.
    for (const [verb, operation] of Object.entries<Operation>({ ...item, ...item.additionalOperations })) {
      const candidates = atPath.filter(({ method }) => method === verb.toLowerCase() || method === 'all');
      if (!operation?.responses || candidates.length === 0) continue;
      // Versions by header, or hosts, put several at one path: the document then has the last among the modules that
      // it includes, and only the operation's id tells which that is.
      const likeness = candidates.map((endpoint) => likenessTo(operation.operationId ?? '', endpoint));
      matches.set(operation, candidates[likeness.lastIndexOf(Math.max(...likeness))]);
    }
  }
  return matches;
}

/** An id is given outright, or a factory makes it from the names of the class and the method. */
function likenessTo(operationId: string, { type, handler }: Endpoint): number {
  const given = swaggerNotesOf(type, handler).operationId;
  if (given) return given === operationId ? Infinity : -1;
  const names = [type.name, type.name.replace(/Controller$/, ''), handler.name];
  return names.filter((name) => operationId.toLowerCase().includes(name.toLowerCase())).join('').length;
}

/** The parts of Express's and Fastify's route syntax that are not plain text. */
const ROUTE_SYNTAX =
  /(?<colon>::|\[:\])|\\(?<escaped>.)|[:*](?<name>[\p{ID_Continue}$]+)(?:\((?:[^()]|\([^()]*\))*\))?[?+*]?|(?<wildcard>\*|\(\.\*\)|(?<=\/)\+$)|[{}]/gu;

/** `/users/:id{/*rest}` is `/users/{id}/{rest}`. */
const templateOf = (route: string): string =>
  route.replace(ROUTE_SYNTAX, (...match) => {
    const { colon, escaped, name, wildcard } = match.at(-1) as Record<string, string | undefined>;
    if (name) return `{${name}}`;
    return colon ? ':' : wildcard ? '*' : (escaped ?? '');
  });

/** Each version of @nestjs/swagger has its own name for a wildcard that has none. */
const comparable = (path: string): string => path.replace(/\{(path)?\d*\}/g, '*').replace(/\/$/, '');
