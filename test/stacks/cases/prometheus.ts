import { match } from 'node:assert/strict';
import { it } from 'node:test';
import { Registry } from '@prometheus-io/client';
import { LimitModule, RateLimiters } from 'nestjs-limit';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { moduleOf, serve } from './apps.js';

void it("reports through @prometheus-io/client's registry", async () => {
  const registry = new Registry();
  const imports = [
    LimitModule.forRoot({ limits: { sms: { rate: '1/h' } } }),
    LimitPrometheusModule.register({ registry }),
  ];
  const { app } = await serve(moduleOf({ imports }));
  await app.get(RateLimiters).get('sms').acquire('ann');
  match(await registry.metrics(), /limit_decisions_total\{limit="sms",outcome="allowed"\} 1/);
});
