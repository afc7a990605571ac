// Finds the programs that this suite runs, or fetches them into build/programs/. It needs no root.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { findProgram } from '../../harness/programs.js';

const home = resolve('build/programs');
const run = (program, args, cwd) =>
  execFileSync(program, args, { cwd, encoding: 'utf8', stdio: ['ignore', 'ignore', 'pipe'] });

function need(tool, wanted) {
  if (!findProgram(tool)) throw new Error(`This suite needs ${wanted}, or ${tool} to fetch it with.`);
}

/** `prometheus` or `promtool`: the one on PATH, else Debian's. */
export function prometheusProgram(name) {
  const folder = join(home, 'prometheus');
  const find = () => findProgram(name, join(folder, 'usr/bin'));
  if (find()) return find();

  need('apt-get', `${name} on PATH`);
  const apt = join(home, 'apt');
  mkdirSync(join(apt, 'partial'), { recursive: true });
  // Lists of our own leave the machine's alone.
  const settings = ['-qq', '-o', `Dir::State::Lists=${apt}`, '-o', `Dir::Cache=${apt}`];
  run('apt-get', [...settings, 'update']);
  // Since Debian 13, promtool is a package of its own.
  run('apt-get', [...settings, 'download', '?or(?exact-name(prometheus),?exact-name(promtool))'], apt);
  for (const file of readdirSync(apt).filter((each) => each.endsWith('.deb'))) {
    run('dpkg-deb', ['--extract', join(apt, file), folder]);
  }
  rmSync(apt, { recursive: true });
  return find();
}

/** Node 22 or later: this one, else conda-forge's. */
export function recentNode() {
  if (Number.parseInt(process.versions.node) >= 22) return process.execPath;
  const folder = join(home, 'node');
  const node = join(folder, 'bin/node');
  if (existsSync(node)) return node;

  need('micromamba', 'Node 22 or later');
  const source = ['--override-channels', '--channel', 'conda-forge'];
  run('micromamba', ['create', '--yes', '--quiet', '--prefix', folder, ...source, 'nodejs=22']);
  return node;
}
