import type { INestApplication } from '@nestjs/common';
import { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { Configuration } from '../config/environments.js';
import { show } from '../log.js';
import type { Choice } from '../nest/guard/limit-catalogue.js';
import type { Route } from '../nest/guard/route.js';
import type { Routes } from '../nest/guard/routes.js';
import { globalGuardsOf } from '../nest/internals/container.js';
import { ASSUMED, type Cover, Covers } from '../nest/start-up/covers.js';
import { ROUTES } from '../nest/tokens.js';
import { endpointsOf, type Operation } from './endpoints.js';
import { lineOn } from './limit-text.js';
import { refusalResponse } from './refusal-response.js';

/**
 * Adds a 429, and a line on the limits that apply, to each limited operation of an OpenAPI document, and returns the
 * document. Call it once the app has its prefix, its versioning and its global guards.
 */
export function addRateLimits<Document extends { paths: object }>(
  app: INestApplication,
  document: Document,
): Document {
  if (!document?.paths) {
    throw new TypeError(
      `addRateLimits(app, document) needs what SwaggerModule.createDocument() returns, but got ${show(document)}`,
    );
  }
  const routes = app.get<Routes>(ROUTES);
  if (!routes)
    throw new Error('addRateLimits needs an app that is created without preview: a preview has no limits');
  const { enabled, headers } = app.get(Configuration).settings;
  if (!enabled) return document;

  const config = app.get(ApplicationConfig);
  const covers = new Covers(app.get(ModulesContainer), globalGuardsOf(config));

  // The document may have been made with `ignoreGlobalPrefix`.
  const prefixed = endpointsOf(document.paths, app, config.getGlobalPrefix());
  const bare = endpointsOf(document.paths, app, '');
  for (const [operation, { type, handler }] of bare.size > prefixed.size ? bare : prefixed) {
    const limits = limitsOn(routes.get(type, handler), [...covers.global, ...covers.on(type, handler)]);
    if (limits.length > 0) describe(operation, lineOn(limits), refusalResponse(headers));
  }
  return document;
}

/** A dry run is left out, as no client can notice it. */
function limitsOn(route: Route, covers: readonly Cover[]): Choice[] {
  const choices = covers.flatMap((cover) => (cover === ASSUMED ? [] : route.choicesFor(cover.scope)));
  return [...new Set(choices)].filter(
    (choice) => typeof choice === 'function' || !choice.declared.settings.dryRun,
  );
}

/** What the app says of the operation itself stands. */
function describe(operation: Operation, line: string, refusal: { headers: object }): void {
  const { description, responses } = operation;
  if (!description?.includes(line)) operation.description = description ? `${description}\n\n${line}` : line;
  const own = responses[429];
  if (own?.$ref) return;
  const merged = { ...refusal, ...own, headers: { ...refusal.headers, ...own?.headers } };
  operation.responses = { ...responses, 429: merged };
}
