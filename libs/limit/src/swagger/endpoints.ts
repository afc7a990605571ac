import { type INestApplication, RequestMethod, type Type, VersioningType } from '@nestjs/common';
import { METHOD_METADATA, MODULE_PATH, PATH_METADATA, VERSION_METADATA } from '@nestjs/common/constants.js';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { type Handler, kindOf, methodsOf } from '../nest/discovery.js';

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
    const [config, modules] = [app.get(ApplicationConfig), app.get(ModulesContainer)];
    // The router and @nestjs/swagger both make their paths with this class.
    const factory = new RoutePathFactory(config);
    const versioningOptions = config.getVersioning();
    const defaultVersion =
      versioningOptions?.type === VersioningType.URI ? versioningOptions.defaultVersion : undefined;

    for (const { metatype: module, controllers } of modules.values()) {
      const modulePath =
        Reflect.getMetadata(MODULE_PATH + modules.applicationId, module) ??
        Reflect.getMetadata(MODULE_PATH, module);
      for (const type of [...controllers.values()].map(({ metatype }) => metatype as Type)) {
        for (const handler of methodsOf(type).filter((method) => isDocumented(type, method))) {
          const method: RequestMethod = Reflect.getMetadata(METHOD_METADATA, handler);
          const parts = {
            globalPrefix,
            modulePath,
            versioningOptions,
            ctrlPath: Reflect.getMetadata(PATH_METADATA, type),
            methodPath: Reflect.getMetadata(PATH_METADATA, handler),
            controllerVersion: Reflect.getMetadata(VERSION_METADATA, type) ?? defaultVersion,
            methodVersion: Reflect.getMetadata(VERSION_METADATA, handler),
          };
          for (const path of factory.create(parts, method)) {
            this.add(templateOf(path), { type, handler, method: RequestMethod[method].toLowerCase() });
          }
        }
      }
    }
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

const isDocumented = (type: Type, handler: Handler): boolean =>
  kindOf(handler) === 'route' &&
  !Reflect.getMetadata('swagger/apiExcludeController', type)?.[0] &&
  !Reflect.getMetadata('swagger/apiExcludeEndpoint', handler)?.disable;

/** An id is given outright, or a factory makes it from the names of the class and the method. */
function likenessTo(operationId: string, { type, handler }: Endpoint): number {
  const given = Reflect.getMetadata('swagger/apiOperation', handler)?.operationId;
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
