import { startPostgres } from '../../harness/postgres-server.js';
import { startRedis } from '../../harness/redis-server.js';

/** What a soak can run on. `variable` gives the replicas the server's address, and a fault that `wipes` loses the data. */
export const STORAGES = {
  redis: {
    start: startRedis,
    variable: 'REDIS_URL',
    sharesCircuits: true,
    faults: (server) => [
      { name: 'Redis frozen', begin: server.freeze, end: server.thaw },
      { name: 'Redis killed', begin: server.kill, end: server.restart, wipes: true },
      { name: 'Redis emptied', end: () => server.call('FLUSHALL'), wipes: true },
    ],
    async version(server) {
      const info = await server.call('INFO', 'server');
      // Valkey gives a Redis version too.
      const versionOf = (name) => new RegExp(`${name}_version:(\\S+)`, 'i').exec(info)?.[1];
      const name = ['Valkey', 'Redis'].find(versionOf);
      return `${name} ${versionOf(name)}`;
    },
  },
  postgres: {
    start: startPostgres,
    variable: 'DATABASE_URL',
    sharesCircuits: false,
    faults: (server) => [
      { name: 'PostgreSQL frozen', begin: server.freeze, end: server.thaw },
      { name: 'PostgreSQL killed', begin: server.kill, end: server.restart },
      {
        name: 'PostgreSQL disconnected',
        end: () =>
          server.query(
            `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`,
          ),
      },
    ],
    async version(server) {
      const [{ version }] = await server.query('SELECT version()');
      return /^\S+ \S+/.exec(version)[0];
    },
  },
};
