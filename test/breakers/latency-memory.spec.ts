import { expect, it } from '@jest/globals';
import { execFileSync } from 'node:child_process';

// In a process of its own, where the heap holds nothing of Jest's.
const PROGRAM = `
  import { Test } from '@nestjs/testing';
  import { CircuitBreakers, LimitModule } from 'nestjs-limit';
  import { ManualClock } from 'nestjs-limit/testing';

  async function busyBreakers(count) {
    const clock = new ManualClock();
    const names = Array.from({ length: count }, (_, index) => 'breaker' + index);
    const breakers = Object.fromEntries(names.map((name) => [name, {}]));
    const module = await Test.createTestingModule({ imports: [LimitModule.forRoot({ clock, breakers })] }).compile();
    const all = names.map((name) => module.get(CircuitBreakers).get(name));
    for (let bucket = 0; bucket < 12; bucket++) {
      for (const ms of [0.01, 9999.99]) {
        let answer;
        const answered = new Promise((resolve) => (answer = resolve));
        const calls = all.map((breaker) => breaker.execute(() => answered));
        await clock.advance(ms);
        answer();
        await Promise.all(calls);
      }
    }
    return all;
  }

  function bytesInUse() {
    gc();
    gc();
    const { heapUsed, arrayBuffers } = process.memoryUsage();
    return heapUsed + arrayBuffers;
  }

  await busyBreakers(1); // Nest loads much of itself with its first module.
  const before = bytesInUse();
  const all = await busyBreakers(500);
  console.log(JSON.stringify({ bytes: (bytesInUse() - before) / 500, ...all[0].stats().latency }));
`;

it('a breaker takes under 20 kB, with calls of 10 µs to 10 s in every bucket', () => {
  const output = execFileSync(process.execPath, ['--expose-gc', '--input-type=module', '--eval', PROGRAM]);
  const { bytes, p99 } = JSON.parse(String(output));
  expect(p99).toBeGreaterThan(9900);
  expect(bytes).toBeLessThan(20_000);
});
