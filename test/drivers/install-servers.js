// Installs the database servers that are not on PATH into build/servers/, from conda-forge. It needs no root.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { findProgram } from '../../harness/programs.js';
import { findServer, localServers, PACKAGES } from './servers.js';

for (const [program, name] of Object.entries(PACKAGES)) {
  if (findServer(program)) continue;
  if (!findProgram('micromamba')) {
    console.error(`Found no ${program}, and no micromamba to install it with. Put one of them on PATH.`);
    process.exit(1);
  }
  console.log(`Found no ${program}: installing ${name} into ${localServers}.`);
  const source = ['--override-channels', '--channel', 'conda-forge'];
  execFileSync(
    'micromamba',
    ['create', '--yes', '--quiet', '--prefix', join(localServers, name), ...source, name],
    {
      stdio: ['ignore', 'ignore', 'inherit'],
    },
  );
}
