import { spawn } from 'node:child_process';
import { once } from 'node:events';

// Waits for the end of its input, which comes however this process ends, SIGKILL included.
const REAPER = 'read -r pid; read -r ended || { kill -9 "$pid"; rm -rf "$@"; }';

/**
 * Like `spawn`, but `await child.end()` kills the child, and it cannot outlive this process:
 * if this one ends first, the child is killed and the paths in `leftovers` are removed.
 */
export async function startChild(program, args, { leftovers = [], ...options } = {}) {
  const child = spawn(program, args, options);
  await once(child, 'spawn');

  const reaper = spawn('sh', ['-c', REAPER, 'reaper', ...leftovers], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  reaper.stdin.write(`${child.pid}\n`);
  const ended = once(child, 'exit').then(() => {
    reaper.stdin.end('ended\n');
    return once(reaper, 'exit');
  });

  return Object.assign(child, {
    async end() {
      child.kill('SIGKILL');
      await ended;
    },
  });
}
