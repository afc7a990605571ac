import { type CanActivate, type DynamicModule, Module, type ModuleMetadata, type Type } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '../config/problems.js';
import type { Flag } from '../config/value-types.js';
import { fields, flag, value } from '../config/values.js';
import { Counters } from '../metrics/counters.js';
import { needsRegister } from '../nest/config-mistakes.js';
import { Actions } from './actions.js';
import { ChangeLog } from './change-log.js';
import { dashboardController } from './dashboard.controller.js';
import { Feed } from './feed.js';
import { Keys } from './keys.js';
import { Peers } from './peers.js';
import { Reporter } from './reporter.js';
import { Viewers } from './viewers.js';

/** The options of `LimitDashboardModule`. */
export interface LimitDashboardOptions {
  /** Where the page is served, below any global prefix, such as `'admin/limits'`. */
  path: string;
  /** Run on every route of the dashboard. At least one is required, unless `unprotected` is set. */
  guards?: (Type<CanActivate> | CanActivate)[];
  /** Modules that export what the guards inject. */
  imports?: ModuleMetadata['imports'];
  /** Shows everything, and refuses every action. Default `false`. */
  readOnly?: Flag;
  /** Shows clients' keys, which are personal data, and lets an operator look one up. Default `false`. */
  showKeys?: Flag;
  /** Starts with no guard: for a laptop, or an app whose global guards cover it. Default `false`. */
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
  guards: z.array(guard, { error: 'expected a list of guards' }).default([]),
  imports: z.array(z.custom<DynamicModule>(), { error: 'expected a list of modules' }).default([]),
  readOnly: flag.default(false),
  showKeys: flag.default(false),
  unprotected: flag.default(false),
}).refine(({ guards, unprotected }) => guards.length > 0 || unprotected, {
  path: ['guards'],
  error:
    'whoever reaches the dashboard can open circuits and lift limits; give a guard, or unprotected: true',
});

/** One for each app, however many dashboards it serves. */
@Module({
  providers: [Counters, ChangeLog, Reporter, Peers, Feed, Viewers, Keys, Actions],
  exports: [Viewers, Keys, Actions],
})
class LimitFeedModule {}

/** Serves a live page of the limits and breakers of every replica, with the means to change them. */
@Module({ providers: [needsRegister('path', 'LimitDashboardModule')] })
export class LimitDashboardModule {
  /** Adds the page's routes to the app. Every replica that should appear on the page needs the module. */
  static register(options: LimitDashboardOptions): DynamicModule {
    const { path, guards, imports, readOnly, showKeys } = parse(
      optionsSchema,
      options,
      'LimitDashboardModule',
    );
    return {
      module: LimitDashboardModule,
      imports: [LimitFeedModule, ...imports],
      controllers: [dashboardController(path, guards, { readOnly, showKeys })],
      // Nest 10 tells modules apart by their metadata, in which a controller is only its name.
      providers: [{ provide: 'path', useValue: path }],
    };
  }
}
