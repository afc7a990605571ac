import type { Provider } from '@nestjs/common';
import { Throttle } from './throttle.guard.js';

export const GUARD_PROVIDERS: Provider[] = [Throttle];
