// A real PostgreSQL on loopback, and PgBouncer before it, for the tests, the soak and the benchmarks.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { realpathSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { startChild } from './child.js';
import { eventually } from './eventually.js';
import { freePort } from './free-port.js';
import { serverProgram, unprivilegedFolder } from './programs.js';

const host = '127.0.0.1';
const urlOf = (port) => `postgres://postgres@${host}:${port}/postgres`;
/** Other roles need their passwords. */
const ACCESS = `host all postgres ${host}/32 trust\nhost all all ${host}/32 scram-sha-256\n`;

/** Starts an empty server, and resolves once it answers. `settings` are PostgreSQL's, such as `{ fsync: 'on' }`. */
export async function startPostgres({ settings = {}, port } = {}) {
  const program = realpathSync(serverProgram('postgres'));
  port ??= await freePort();
  const { folder, options } = unprivilegedFolder('postgres');
  const all = { listen_addresses: host, port, unix_socket_directories: '', fsync: 'off', ...settings };
  const args = ['-D', folder, ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)];
  let child;
  let frozen = [];

  const server = {
    host,
    port,
    /** Of the superuser, who needs no password. */
    url: urlOf(port),
    get pid() {
      return child.pid;
    },
    /** Runs SQL as the superuser, on a connection of its own, and gives the rows. */
    query: (text, values) => query(server.url, text, values),
    /** Suspends every process of the server: its sockets stay open, and nothing answers. */
    async freeze() {
      const others = await server.query('SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()');
      frozen = [child.pid, ...others.map(({ pid }) => pid)];
      signal(frozen, 'SIGSTOP');
    },
    thaw: () => signal(frozen.splice(0), 'SIGCONT'),
    /** Ends the server as a crash would: what it has not written to its log is lost. */
    async kill() {
      server.thaw();
      if (child?.kill('SIGQUIT')) await once(child, 'exit');
      await child?.end();
    },
    /** Kills the server if it runs, and starts it on the same port and files. */
    async restart() {
      await server.kill();
      child = await startChild(program, args, { ...options, leftovers: [folder] });
      await untilReady(child, server.url);
    },
    /** Kills the server and removes its files. */
    async stop() {
      await server.kill();
      rmSync(folder, { recursive: true, force: true });
    },
  };

  try {
    const setup = ['--pgdata', folder, '--username=postgres', '--no-sync', '--no-locale', '--encoding=UTF8'];
    await promisify(execFile)(join(dirname(program), 'initdb'), setup, options);
    writeFileSync(join(folder, 'pg_hba.conf'), ACCESS);
    await server.restart();
    return server;
  } catch (error) {
    await server.stop();
    throw error;
  }
}

/** PgBouncer in transaction mode, with `poolSize` connections to the server for all of its clients. */
export async function startPgBouncer(server, { poolSize = 2 } = {}) {
  const port = await freePort();
  const { folder, options } = unprivilegedFolder('pgbouncer', {
    'users.txt': '"postgres" ""\n',
    'pgbouncer.ini': [
      `[databases]\n* = host=${server.host} port=${server.port}`,
      `[pgbouncer]\nlisten_addr = ${host}\nlisten_port = ${port}\nunix_socket_dir =`,
      'auth_type = trust\nauth_file = users.txt',
      `pool_mode = transaction\ndefault_pool_size = ${poolSize}\n`,
    ].join('\n'),
  });
  const child = await startChild(serverProgram('pgbouncer'), ['pgbouncer.ini'], {
    ...options,
    leftovers: [folder],
  });
  await untilReady(child, urlOf(port));
  return {
    host,
    port,
    url: urlOf(port),
    async stop() {
      await child.end();
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

async function query(url, text, values) {
  const client = new pg.Client(url).on('error', () => {}); // The query rejects as well.
  try {
    await client.connect();
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

async function untilReady(child, url) {
  let log = '';
  let closed = false;
  for (const output of [child.stdout, child.stderr])
    output.on('data', (text) => (log = (log + text).slice(-2000)));
  child.on('close', () => (closed = true));
  await eventually(() => closed || query(url, 'SELECT 1'), { timeout: 60_000 });
  if (closed) throw new Error(`${child.spawnfile} did not start:\n${log}`);
}

function signal(pids, name) {
  for (const pid of pids) {
    try {
      process.kill(pid, name);
    } catch (error) {
      // A connection's process may just have ended.
      if (error.code !== 'ESRCH') throw error;
    }
  }
}
