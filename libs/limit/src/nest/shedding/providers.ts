import type { Provider } from '@nestjs/common';
import type { Configuration } from '../../config/environments.js';
import { Runtime } from '../../runtime.js';
import { LoadShedding } from '../../shedding/load-shedding.js';
import { Shedder } from '../../shedding/shedder.js';
import { CONFIGURATION } from '../tokens.js';
import { Admissions } from './admissions.js';
import { ADMISSIONS } from './enhancers.js';
import { SheddingInstaller } from './installer.js';

export const SHEDDING_PROVIDERS: Provider[] = [
  {
    provide: Shedder,
    inject: [Runtime, CONFIGURATION],
    useFactory: (runtime: Runtime, { settings }: Configuration) =>
      new Shedder(runtime, settings.loadShedding),
  },
  { provide: LoadShedding, useExisting: Shedder },
  {
    provide: ADMISSIONS,
    inject: [Shedder, Runtime],
    useFactory: (shedder: Shedder, runtime: Runtime) => new Admissions(shedder, runtime),
  },
  SheddingInstaller,
];
