// Replicas in processes of their own, for the tests and for measure.js. They load the built package.
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { startChild } from '../../harness/child.js';
import { eventually } from '../../harness/eventually.js';

export const CHILD = fileURLToPath(new URL('child.js', import.meta.url));

export const startProcesses = (count, file = CHILD) =>
  Promise.all(Array.from({ length: count }, () => startProcess(file)));

/** `ask(method, ...args)` runs a method of the file there. It rejects if that does, or if the process ends first. */
async function startProcess(file) {
  const child = await startChild(process.execPath, [file], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const waiting = [];
  child.on('message', ({ id, result, error }) =>
    error ? waiting[id].reject(new Error(error)) : waiting[id].resolve(result),
  );
  child.on('exit', () => waiting.forEach(({ reject }) => reject(new Error('The process has ended'))));
  const ask = (method, ...args) =>
    new Promise((resolve, reject) =>
      child.send(
        { id: waiting.push({ resolve, reject }) - 1, method, args },
        (error) => error && reject(error),
      ),
    );
  return Object.assign(child, { ask, breaker: { fleetStats: () => ask('fleetStats') } });
}

export const askAll = (processes, ...request) => Promise.all(processes.map(({ ask }) => ask(...request)));

export const untilAll = (processes, state) =>
  eventually(async () => (await askAll(processes, 'state')).every((each) => each === state));

/**
 * Calls a dead dependency from each replica in turn, 10 ms apart, until all refuse. Gives the calls that it took.
 * `afterEach` runs within those 10 ms, or stretches them.
 */
export async function callsToOpen(processes, afterEach = () => {}) {
  let [calls, refusalsInARow] = [0, 0];
  for (let turn = 0; refusalsInARow < processes.length; turn++) {
    const call = processes[turn % processes.length].ask('fail');
    const [reached] = await Promise.all([call, call.then(afterEach), sleep(10)]);
    if (reached) [calls, refusalsInARow] = [calls + 1, 0];
    else refusalsInARow++;
  }
  return calls;
}

/** Makes fifty calls at once, spread over the replicas. Gives how many reached the dependency. */
export async function rush(processes) {
  const share = (index) => Math.floor((50 + index) / processes.length);
  const reached = await Promise.all(processes.map(({ ask }, index) => ask('hold', share(index))));
  return reached.reduce((sum, calls) => sum + calls);
}
