import type { INestApplication, Type } from '@nestjs/common';
import { type Handler, kindOf, methodsOf } from '../nest/discovery.js';
import { httpRoutesOf, swaggerNotesOf } from '../nest/internals/http-routes.js';

/** One of the paths at which a controller's method is served. */
export interface Endpoint {
  readonly type: Type;
  readonly handler: Handler;
  /** In lower case; `'all'` for any. */
  readonly method: string;
}

/** An app's HTTP endpoints, by the paths of an OpenAPI document. */
export class Endpoints {
  private readonly byPath = new Map<string, Endpoint[]>();

  constructor(app: INestApplication, globalPrefix: string) {
    const documentedIn = (type: Type): Handler[] =>
      methodsOf(type).filter(
        (handler) => kindOf(handler) === 'route' && !swaggerNotesOf(type, handler).isExcluded,
      );
    for (const { path, ...endpoint } of httpRoutesOf(app, globalPrefix, documentedIn))
      this.add(templateOf(path), endpoint);
  }

  /**
   * The endpoint that an operation describes. Versions by header, or hosts, put several at one path: the document then
   * has the last among the modules that it includes, and only the operation's id tells which that is.
   */
  find(path: string, method: string, operationId = ''): Endpoint | undefined {
    const candidates = (this.byPath.get(comparable(path)) ?? []).filter((endpoint) =>
      [method, 'all'].includes(endpoint.method),
    );
    const likeness = candidates.map((endpoint) => likenessTo(operationId, endpoint));
    return candidates[likeness.lastIndexOf(Math.max(...likeness))];
  }

  private add(path: string, endpoint: Endpoint): void {
    const key = comparable(path);
    this.byPath.set(key, [...(this.byPath.get(key) ?? []), endpoint]);
  }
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
