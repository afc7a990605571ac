import {
  ConfigurableModuleBuilder,
  type ConfigurableModuleAsyncOptions,
  type DynamicModule,
  Global,
  Module,
} from '@nestjs/common';
import type { LimitModuleOptions } from './config/module-options.js';
import { LimitContextModule } from './nest/context/context.module.js';
import { PROVIDERS } from './nest/providers.js';
import { LimitSheddingModule } from './nest/shedding/shedding.module.js';
import { SHUTDOWN_MODULES } from './nest/shutdown.js';
import { OPTIONS } from './nest/tokens.js';

/** The options of `forRootAsync`: `imports`, and `useFactory` with `inject`, `useClass` or `useExisting`. */
export type LimitModuleAsyncOptions = ConfigurableModuleAsyncOptions<
  LimitModuleOptions,
  'createLimitOptions'
>;

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<LimitModuleOptions>({
  optionsInjectionToken: OPTIONS,
  // Or Nest 10 would take a second `forRoot()` for the first, and drop its options in silence.
  alwaysTransient: true,
})
  .setFactoryMethodName('createLimitOptions')
  .build();

/** Supplies the limits and breakers of one app. Import it once; it is global. */
@Global()
@Module({
  imports: [...SHUTDOWN_MODULES, LimitContextModule, LimitSheddingModule],
  providers: PROVIDERS,
  exports: PROVIDERS,
})
export class LimitModule {
  /** Takes the options as they are written. */
  static forRoot(options: LimitModuleOptions = {}): DynamicModule {
    // Nest 10 serialises a `useValue` to tell modules apart, and a storage holds connections.
    return this.forRootAsync({ useFactory: () => options });
  }

  /** Takes the options from other providers. */
  static forRootAsync(options: LimitModuleAsyncOptions): DynamicModule {
    if (!(options?.useFactory ?? options?.useClass ?? options?.useExisting)) {
      throw new TypeError('LimitModule.forRootAsync() needs useFactory, useClass or useExisting');
    }
    return { ...ConfigurableModuleClass.registerAsync(options), module: LimitModule };
  }
}
