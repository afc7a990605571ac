// Real database servers on loopback, each with an empty folder of its own.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';
import { findProgram } from '../../harness/programs.js';
import { freePort } from '../../harness/free-port.js';

export const host = '127.0.0.1';
export const localServers = fileURLToPath(new URL('../../build/servers', import.meta.url));
/** Each program's package on conda-forge. */
export const PACKAGES = { postgres: 'postgresql', mysqld: 'mysql-server', mongod: 'mongodb' };

export const findServer = (program) => findProgram(program, join(localServers, PACKAGES[program], 'bin'));

const isRoot = process.getuid() === 0;
const newFolder = () => mkdtempSync(join(tmpdir(), 'nestjs-limit-database-'));

async function start(program, args, { folder, port, ready, ...options }) {
  const child = await startChild(program, args.map(String), { leftovers: [folder], ...options });
  let log = '';
  for (const output of [child.stdout, child.stderr]) output.on('data', (text) => (log += text));
  await eventually(() => ready.test(log) || child.exitCode !== null, { timeout: 60_000 });
  if (child.exitCode !== null) throw new Error(`${program} did not start:\n${log}`);
  const exited = once(child, 'exit');
  return {
    port,
    /** Sends the signal, and removes the server's files once it has ended. */
    async stop(signal = 'SIGKILL') {
      child.kill(signal);
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

export async function startPostgres() {
  const [folder, port, program] = [newFolder(), await freePort(), realpathSync(findServer('postgres'))];
  // PostgreSQL refuses to run as root.
  const user = isRoot ? { uid: 65534, gid: 65534, cwd: folder } : {};
  if (isRoot) chownSync(folder, user.uid, user.gid);
  const setup = [
    '--pgdata',
    folder,
    '--username=app',
    '--auth=trust',
    '--no-sync',
    '--no-locale',
    '-E',
    'UTF8',
  ];
  execFileSync(join(dirname(program), 'initdb'), setup, user);
  const args = ['-D', folder, '-h', host, '-p', port, '-k', folder, '-F', '--deadlock_timeout=20ms'];
  return start(program, args, { folder, port, ready: /ready to accept connections/, ...user });
}

export async function startMysql() {
  const [folder, port, program] = [newFolder(), await freePort(), findServer('mysqld')];
  const common = ['--no-defaults', `--datadir=${folder}`, ...(isRoot ? ['--user=root'] : [])];
  execFileSync(program, [...common, '--initialize-insecure'], { stdio: 'pipe' });
  const args = [`--bind-address=${host}`, `--port=${port}`, `--socket=${folder}/socket`, '--mysqlx=off'];
  return start(program, [...common, ...args], { folder, port, ready: /ready for connections/ });
}

export async function startMongo() {
  const [folder, port] = [newFolder(), await freePort()];
  const args = ['--dbpath', folder, '--bind_ip', host, '--port', port, '--nounixsocket'];
  const failPoints = ['--setParameter', 'enableTestCommands=1'];
  return start(findServer('mongod'), [...args, ...failPoints], {
    folder,
    port,
    ready: /Waiting for connections/,
  });
}
