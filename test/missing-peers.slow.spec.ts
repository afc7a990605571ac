import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { resolve } from 'node:path';

const folder = mkdtempSync(`${tmpdir()}/nestjs-limit-app-`);

// The built package, among every dependency but the drivers.
beforeAll(() => {
  cpSync('dist/esm', `${folder}/dist/esm`, { recursive: true, filter: (path) => !/\.(ts|map)$/.test(path) });
  cpSync('package.json', `${folder}/package.json`);
  mkdirSync(`${folder}/node_modules`);
  for (const name of readdirSync('node_modules').filter((each) => !['ioredis', 'pg'].includes(each)))
    symlinkSync(resolve('node_modules', name), `${folder}/node_modules/${name}`);
});
afterAll(() => rmSync(folder, { recursive: true }));

test.each([
  ['redis', 'RedisStorage', 'run `npm install ioredis`, and pass a URL'],
  ['postgres', 'PostgresStorage', 'run `npm install pg`'],
])('an app on %s with no driver is told what to install', (name, type, advice) => {
  const app = `
    import { NestFactory } from '@nestjs/core';
    import { LimitModule } from 'nestjs-limit';
    import { ${type} } from 'nestjs-limit/${name}';
    const storage = new ${type}('${name}://127.0.0.1:1', { namespace: 'orders' });
    await NestFactory.createApplicationContext(LimitModule.forRoot({ storage }), { logger: false });`;

  const { stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', app], { cwd: folder });

  expect(String(stderr)).toContain(advice);
});
