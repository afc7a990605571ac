import { type INestApplication, RequestMethod, type Type, VersioningType } from '@nestjs/common';
import { METHOD_METADATA, MODULE_PATH, PATH_METADATA, VERSION_METADATA } from '@nestjs/common/constants.js';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';

/** Each path at which the chosen handlers of an app's controllers are served, with its method in lower case. */
export function* httpRoutesOf<Handler extends object>(
  app: INestApplication,
  globalPrefix: string,
  handlersOf: (controller: Type) => Handler[],
): Generator<{ path: string; method: string; type: Type; handler: Handler }> {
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
      for (const handler of handlersOf(type)) {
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
          yield { path, type, handler, method: RequestMethod[method].toLowerCase() };
        }
      }
    }
  }
}

/** What the decorators of @nestjs/swagger say of a route. */
export const swaggerNotesOf = (
  type: Type,
  handler: object,
): { isExcluded: boolean; operationId?: string } => ({
  isExcluded: Boolean(
    Reflect.getMetadata('swagger/apiExcludeController', type)?.[0] ||
    Reflect.getMetadata('swagger/apiExcludeEndpoint', handler)?.disable,
  ),
  operationId: Reflect.getMetadata('swagger/apiOperation', handler)?.operationId,
});
