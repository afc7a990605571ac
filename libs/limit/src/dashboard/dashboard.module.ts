import { type CanActivate, type DynamicModule, Module, type ModuleMetadata, type Type } from '@nestjs/common';
import { z } from 'zod';
import type { LimitRequest } from '../config/limit-options.js';
import { parse } from '../config/problems.js';
import type { Flag } from '../config/value-types.js';
import { callback, fields, flag, value } from '../config/values.js';
import { needsRegister } from '../nest/tokens.js';
import { Actions } from './actions.js';
import { ChangeLog } from './change-log.js';
import { dashboardController } from './dashboard.controller.js';
import { Feed } from './feed.js';
import { Keys } from './keys.js';
import { Reporter } from './reporter.js';

/** The options of `LimitDashboardModule`. */
export interface LimitDashboardOptions {
  /** Where the page is served, below any global prefix, such as `'admin/limits'`. */
  path: string;
  /** Whether this request may use the dashboard. It runs after the guards, on every route, and only `true` admits. */
  authorize?: ((request: LimitRequest) => boolean | PromiseLike<boolean>) | CallableFunction;
  /** For authentication. They run on every route of the dashboard. Default: none. */
  guards?: (Type<CanActivate> | CanActivate)[];
  /** Modules that export what the guards inject. */
  imports?: ModuleMetadata['imports'];
  /** Shows everything, and refuses every action. Default `false`. */
  readOnly?: Flag;
  /** Shows clients' keys, which are personal data, and lets an operator look one up. Default `false`. */
  showKeys?: Flag;
  /** Starts with no `authorize`, as on a laptop. Default `false`. */
  unprotected?: Flag;
}

/** Nest passes over a guard that has no `canActivate`, which would leave the dashboard open. */
const guard = value('a class or an object with the method canActivate', (input) => {
  const methods = (typeof input === 'function' ? input.prototype : input) as Partial<CanActivate> | null;
  return typeof methods?.canActivate === 'function' ? (input as CanActivate) : undefined;
});

const optionsSchema = fields({
  path: value("a path below the root, such as 'admin/limits'", (input) =>
    typeof input === 'string' && /[^\s/]/.test(input) ? input.trim() : undefined,
  ),
  authorize: callback<(request: unknown) => unknown>('(request) => boolean').optional(),
  guards: z.array(guard, { error: 'expected a list of guards' }).default([]),
  imports: z.array(z.custom<DynamicModule>(), { error: 'expected a list of modules' }).default([]),
  readOnly: flag.default(false),
  showKeys: flag.default(false),
  unprotected: flag.default(false),
}).refine(({ authorize, unprotected }) => authorize !== undefined || unprotected, {
  path: ['authorize'],
  error:
    'whoever reaches the dashboard can open circuits and lift limits, and a roles guard admits any route that has no roles; ' +
    "add authorize: (request) => request.user?.role === 'admin', or unprotected: true",
});

const guardFor = (authorize: (request: unknown) => unknown): CanActivate => ({
  canActivate: async (context) => (await authorize(context.switchToHttp().getRequest())) === true,
});

/** One for each app, however many dashboards it serves. */
@Module({ providers: [ChangeLog, Reporter, Feed, Keys, Actions], exports: [Feed, Keys, Actions] })
class LimitFeedModule {}

/** Serves a live page of the limits and breakers of every replica, with the means to change them. */
@Module({ providers: [needsRegister('path', 'LimitDashboardModule')] })
export class LimitDashboardModule {
  /** Adds the page's routes to the app. Every replica that should appear on the page needs the module. */
  static register(options: LimitDashboardOptions): DynamicModule {
    const settings = parse(optionsSchema, options, 'LimitDashboardModule');
    const { path, authorize, guards, imports, readOnly, showKeys } = settings;
    const allGuards = authorize ? [...guards, guardFor(authorize)] : guards;
    return {
      module: LimitDashboardModule,
      imports: [LimitFeedModule, ...imports],
      controllers: [dashboardController(path, allGuards, { readOnly, showKeys })],
      // Nest 10 tells modules apart by their metadata, in which a controller is only its name.
      providers: [{ provide: 'path', useValue: path }],
    };
  }
}
