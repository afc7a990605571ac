// Where the servers' programs are, and how one is run.
import { chownSync, existsSync, mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const isRoot = process.getuid() === 0;
const NOBODY = { uid: 65534, gid: 65534 };

/** Where install-servers.js puts what the machine lacks. Root's servers run as nobody, who may not read the checkout. */
export const INSTALLED = isRoot
  ? '/var/cache/nestjs-limit'
  : fileURLToPath(new URL('../.servers', import.meta.url));

/** The full path of a program on PATH or, failing that, in one of `moreFolders`. */
export function findProgram(name, ...moreFolders) {
  return [...process.env.PATH.split(delimiter), ...moreFolders]
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));
}

/** Where Debian's packages put servers, under `root`. None of these is on a user's PATH. */
export function debianFolders(root) {
  const postgres = join(root, 'usr/lib/postgresql');
  const versions = existsSync(postgres) ? readdirSync(postgres) : [];
  return [join(root, 'usr/sbin'), ...versions.map((version) => join(postgres, version, 'bin'))];
}

/** The program that its variable names, such as REDIS_SERVER, else the machine's, else the one that was installed. */
export const findServer = (name) =>
  process.env[name.toUpperCase().replace('-', '_')] ||
  findProgram(name, ...debianFolders('/'), join(INSTALLED, name, 'bin'));

export function serverProgram(name) {
  const program = findServer(name);
  if (!program) throw new Error(`Found no ${name}. Run \`npm run setup\`, or put it on PATH.`);
  return program;
}

/** A new folder with these files, and the options to spawn a program in it that refuses to run as root. */
export function unprivilegedFolder(name, files = {}) {
  const folder = mkdtempSync(join(tmpdir(), `nestjs-limit-${name}-`));
  for (const [file, text] of Object.entries(files)) writeFileSync(join(folder, file), text);
  if (isRoot) chownSync(folder, NOBODY.uid, NOBODY.gid);
  return { folder, options: { cwd: folder, ...(isRoot && NOBODY) } };
}
