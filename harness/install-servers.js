// Installs the servers that the machine lacks into a folder of their own. It needs no root.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { debianFolders, findProgram, findServer, INSTALLED } from './programs.js';

/** Each program's packages, by the tool that fetches them, and the programs that it needs beside it. */
const SERVERS = {
  'redis-server': { micromamba: ['redis-server'], 'apt-get': ['redis-server', 'redis-tools'] },
  postgres: { micromamba: ['postgresql'], 'apt-get': ['postgresql'], beside: ['initdb'] },
  pgbouncer: { 'apt-get': ['pgbouncer'] },
  nutcracker: { 'apt-get': ['nutcracker'] },
};
/** Those that are installed only when named as arguments. */
const MORE_SERVERS = {
  mysqld: { micromamba: ['mysql-server'] },
  mariadbd: { 'apt-get': ['mariadb-server-core'] },
  mongod: { micromamba: ['mongodb'] },
};

const run = (program, ...args) => execFileSync(program, args, { stdio: ['ignore', 'ignore', 'inherit'] });

function fromCondaForge(prefix, packages) {
  const source = ['--override-channels', '--channel', 'conda-forge'];
  run('micromamba', 'create', '--yes', '--quiet', '--prefix', prefix, ...source, ...packages);
}

function fromDebian(prefix, packages, programs) {
  const apt = join(prefix, 'apt');
  const [lists, archives] = [join(apt, 'lists'), join(apt, 'archives')];
  for (const folder of [lists, archives]) mkdirSync(join(folder, 'partial'), { recursive: true });

  // Lists and a cache of our own leave the machine's alone. apt adds whichever libraries the machine lacks.
  const settings = [`Dir::State::Lists=${lists}`, `Dir::Cache=${apt}`, 'Debug::NoLocking=true'];
  const aptGet = (...args) => run('apt-get', '-qq', ...settings.flatMap((each) => ['-o', each]), ...args);
  aptGet('update');
  aptGet('install', '--download-only', '--reinstall', '--no-install-recommends', ...packages);
  const root = join(prefix, 'root');
  for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
    run('dpkg-deb', '--extract', join(archives, file), root);
  }
  rmSync(apt, { recursive: true });

  mkdirSync(join(prefix, 'bin'));
  for (const name of programs) {
    const launcher = `#!/bin/sh
for folder in "${root}"/usr/lib/*-linux-*; do export LD_LIBRARY_PATH="$folder\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; done
exec "${findProgram(name, join(root, 'usr/bin'), ...debianFolders(root))}" "$@"
`;
    writeFileSync(join(prefix, 'bin', name), launcher, { mode: 0o755 });
  }
}

function install(name, { beside = [], ...packages }) {
  const prefix = join(INSTALLED, name);
  for (const [tool, fetchServer] of Object.entries({ micromamba: fromCondaForge, 'apt-get': fromDebian })) {
    if (!packages[tool] || !findProgram(tool)) continue;
    console.log(`Found no ${name}: installing it into ${prefix} with ${tool}.`);
    try {
      rmSync(prefix, { recursive: true, force: true });
      return fetchServer(prefix, packages[tool], [name, ...beside]);
    } catch (error) {
      console.error(error.message);
    }
  }
  rmSync(prefix, { recursive: true, force: true });
  console.error(`Found no ${name}, and could not fetch it. Whatever needs it will fail until it is on PATH.`);
}

for (const name of [...Object.keys(SERVERS), ...process.argv.slice(2)])
  if (!findServer(name)) install(name, SERVERS[name] ?? MORE_SERVERS[name]);
