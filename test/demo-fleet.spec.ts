import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, it } from '@jest/globals';
import { startChild } from '../harness/child.js';
import { eventually } from './support/eventually.js';

async function isListening(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

it('the fleet demo serves the dashboard that it prints, and leaves no server behind when interrupted', async () => {
  const compile = ['node_modules/typescript/bin/tsc', '-p', 'apps/demo/tsconfig.app.json', '--noCheck'];
  execFileSync(process.execPath, compile);
  const demo = await startChild(process.execPath, ['apps/fleet/demo.js']);
  let output = '';
  for (const stream of [demo.stdout, demo.stderr]) stream.on('data', (text) => (output += text));

  try {
    await eventually(() => expect(output).toContain('Ctrl-C'), { timeout: 90_000 });
    const page = await fetch(/Dashboard: (\S+)/.exec(output)![1]);
    expect(await page.text()).toMatch(/<!doctype html>/i);
    const ports = [...output.matchAll(/^(?:replica \d|Redis): .*:(\d+)$/gm)].map(([, port]) => Number(port));
    const listening = () => Promise.all(ports.map(isListening));
    expect(await listening()).toEqual([true, true, true, true]);

    // A terminal would signal the children as well. Here they get no such help.
    demo.kill('SIGINT');
    await eventually(async () => expect(await listening()).toEqual([false, false, false, false]));
  } finally {
    await demo.end();
  }
}, 120_000);
