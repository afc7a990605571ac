import type { Provider } from '@nestjs/common';
import { Configuration } from '../../config/environments.js';
import { Runtime } from '../../runtime.js';
import { LoadShedding } from '../../shedding/load-shedding.js';
import { Shedder } from '../../shedding/shedder.js';
import { Propagation } from '../context/propagation.js';
import { Clients } from './clients.js';
import { ShedRequests } from './shed-requests.js';

export const SHEDDING_PROVIDERS: Provider[] = [
  {
    provide: Shedder,
    inject: [Runtime, Configuration],
    useFactory: (runtime: Runtime, { settings }: Configuration) =>
      new Shedder(runtime, settings.loadShedding),
  },
  { provide: LoadShedding, useExisting: Shedder },
  {
    provide: ShedRequests,
    inject: [Shedder, Propagation, Runtime, Configuration],
    useFactory: (
      shedder: Shedder,
      propagation: Propagation,
      runtime: Runtime,
      configuration: Configuration,
    ) => new ShedRequests(shedder, new Clients(runtime, configuration), propagation, runtime),
  },
];
