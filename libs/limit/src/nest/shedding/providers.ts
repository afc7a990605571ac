import type { Provider } from '@nestjs/common';

export const SHEDDING_PROVIDERS: Provider[] = [];
