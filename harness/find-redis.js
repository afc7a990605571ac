import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** The git-ignored folder into which install-redis.js puts a server. */
export const localRedis = fileURLToPath(new URL('../.redis', import.meta.url));

/** The full path of a program on PATH or, failing that, in one of `moreFolders`. */
export function findProgram(name, ...moreFolders) {
  return [...process.env.PATH.split(delimiter), ...moreFolders]
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));
}

/** The server to run: REDIS_SERVER, else the one on PATH, else the checkout's own, if any. */
export function findRedis() {
  return process.env.REDIS_SERVER || findProgram('redis-server', join(localRedis, 'bin'));
}
