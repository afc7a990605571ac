// Makes sure that there is a redis-server to run. It needs no root, and installs only into .redis/.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findProgram, findRedis, localRedis } from './find-redis.js';

const run = (program, ...args) => execFileSync(program, args, { stdio: ['ignore', 'ignore', 'inherit'] });

function fromCondaForge() {
  const source = ['--override-channels', '--channel', 'conda-forge'];
  run('micromamba', 'create', '--yes', '--quiet', '--prefix', localRedis, ...source, 'redis-server');
}

function fromDebian() {
  const apt = join(localRedis, 'apt');
  const [lists, archives] = [join(apt, 'lists'), join(apt, 'archives')];
  for (const folder of [lists, archives]) mkdirSync(join(folder, 'partial'), { recursive: true });

  // Lists and a cache of our own leave the machine's alone. apt adds whichever libraries the machine lacks.
  const settings = [`Dir::State::Lists=${lists}`, `Dir::Cache=${apt}`, 'Debug::NoLocking=true'];
  const aptGet = (...args) => run('apt-get', '-qq', ...settings.flatMap((each) => ['-o', each]), ...args);
  aptGet('update');
  aptGet(
    'install',
    '--download-only',
    '--reinstall',
    '--no-install-recommends',
    'redis-server',
    'redis-tools',
  );
  for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
    run('dpkg-deb', '--extract', join(archives, file), localRedis);
  }
  rmSync(apt, { recursive: true });

  const launcher = `#!/bin/sh
usr="$(dirname "$0")/../usr"
for folder in "$usr"/lib/*-linux-*; do export LD_LIBRARY_PATH="$folder\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; done
exec "$usr/bin/redis-server" "$@"
`;
  mkdirSync(join(localRedis, 'bin'), { recursive: true });
  writeFileSync(join(localRedis, 'bin/redis-server'), launcher, { mode: 0o755 });
}

function install() {
  for (const [tool, fetchServer] of Object.entries({ micromamba: fromCondaForge, 'apt-get': fromDebian })) {
    if (!findProgram(tool)) continue;
    console.log(`Found no redis-server: installing one into .redis/ with ${tool}.`);
    rmSync(localRedis, { recursive: true, force: true });
    try {
      return fetchServer();
    } catch (error) {
      console.error(error.message);
    }
  }
  rmSync(localRedis, { recursive: true, force: true });
  console.error(
    'Found no redis-server, and could not fetch one with micromamba or apt-get.\n' +
      'Install Redis 6.2 or later, or Valkey (on macOS: brew install redis), then put redis-server on PATH ' +
      'or set REDIS_SERVER to its path.',
  );
  process.exitCode = 1;
}

if (!findRedis()) install();
