// A contender's process: it answers the orders of measure.js, one at a time.
import { executionAsyncResource } from 'node:async_hooks';

// If the garbage collector runs while no tick is alive, `process.nextTick` can stay several times slower for good.
// That is a twentieth of an HTTP request, and strikes a process by chance as it starts. One tick that is kept prevents it.
process.nextTick(() => (globalThis.keptTick = executionAsyncResource()));

let contender;

const orders = {
  async start(file, name, load) {
    const { start } = await import(`./contenders/${file}.js`);
    contender = await start(name, load);
    return { port: contender.port };
  },
  turn: (ms) => contender.turn(ms),
  check: () => contender.check(),
  cpuSeconds() {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  },
  async probe(probe, name, load) {
    const probes = await import('./probes.js');
    return probes[probe](name, load);
  },
};

// A failed order is an unhandled rejection: it prints its cause and ends the process, which the parent reports.
process.on('message', async ([order, ...args]) => process.send({ answer: await orders[order](...args) }));
process.on('disconnect', () => process.exit());
