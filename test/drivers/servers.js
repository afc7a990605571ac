// Real database servers on loopback, each with an empty folder of its own.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';
import { serverProgram } from '../../harness/programs.js';
import { freePort } from '../../harness/free-port.js';

export const host = '127.0.0.1';

const isRoot = process.getuid() === 0;
const newFolder = () => mkdtempSync(join(tmpdir(), 'nestjs-limit-database-'));

async function start(program, args, { folder, port, ready }) {
  const child = await startChild(program, args.map(String), { leftovers: [folder] });
  let log = '';
  for (const output of [child.stdout, child.stderr]) output.on('data', (text) => (log += text));
  await eventually(() => ready.test(log) || child.exitCode !== null, { timeout: 60_000 });
  if (child.exitCode !== null) throw new Error(`${program} did not start:\n${log}`);
  const exited = once(child, 'exit');
  return {
    port,
    async stop() {
      child.kill('SIGKILL');
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export async function startMysql() {
  const [folder, port, program] = [newFolder(), await freePort(), serverProgram('mysqld')];
  const common = ['--no-defaults', `--datadir=${folder}`, ...(isRoot ? ['--user=root'] : [])];
  execFileSync(program, [...common, '--initialize-insecure'], { stdio: 'pipe' });
  const args = [`--bind-address=${host}`, `--port=${port}`, `--socket=${folder}/socket`, '--mysqlx=off'];
  return start(program, [...common, ...args], { folder, port, ready: /ready for connections/ });
}

/** It has no tables of users, and so lets anyone in. */
export async function startMariadb() {
  const [folder, port] = [newFolder(), await freePort()];
  const args = [
    '--no-defaults',
    `--datadir=${folder}`,
    '--skip-grant-tables',
    ...(isRoot ? ['--user=root'] : []),
  ];
  const address = [`--bind-address=${host}`, `--port=${port}`, `--socket=${folder}/socket`];
  return start(serverProgram('mariadbd'), [...args, ...address], {
    folder,
    port,
    ready: /ready for connections/,
  });
}

export async function startMongo() {
  const [folder, port] = [newFolder(), await freePort()];
  const args = ['--dbpath', folder, '--bind_ip', host, '--port', port, '--nounixsocket'];
  const failPoints = ['--setParameter', 'enableTestCommands=1'];
  return start(serverProgram('mongod'), [...args, ...failPoints], {
    folder,
    port,
    ready: /Waiting for connections/,
  });
}
