// Runs one row: each entrant in a process of its own, and only one of them at work at a time.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { httpTraffic } from './http-traffic.js';
import { median } from './report.js';

const WARM_UP_TURNS = 10;

export function spawn({ label }, execArgv) {
  const child = fork(new URL('worker.js', import.meta.url), { execArgv });
  const exit = once(child, 'exit');
  const failure = () => exit.then(() => Promise.reject(new Error(`The process of ${label} failed`)));
  return {
    async ask(...order) {
      child.send(order, () => {});
      const [{ answer }] = await Promise.race([once(child, 'message'), failure()]);
      return answer;
    },
    async stop() {
      if (child.connected) child.disconnect();
      await exit;
    },
    async kill() {
      child.kill('SIGKILL');
      await exit;
    },
  };
}

/** Gives `turn(ms)`, which answers with calls per second or per CPU second. */
async function enter(row, { name, load }, worker, redisUrl) {
  const { port } = await worker.ask('start', row.file, name, { ...load, redisUrl });
  const drive = port ? await httpTraffic(port, load) : (ms) => worker.ask('turn', ms);
  let cpuBefore = 0;

  return async (ms) => {
    const began = performance.now();
    const calls = await drive(ms);
    const seconds = (performance.now() - began) / 1000;
    // Counted from the end of its last turn, so that work put off to a timer or the collector is paid for.
    const cpuNow = await worker.ask('cpuSeconds');
    const cpuSeconds = cpuNow - cpuBefore;
    cpuBefore = cpuNow;
    return calls / (row.per === 'second' ? seconds : cpuSeconds);
  };
}

function fastestSetUps(entrants) {
  const byLabel = new Map();
  for (const entrant of entrants) {
    const rival = byLabel.get(entrant.label);
    if (!rival || median(entrant.rates) > median(rival.rates)) byLabel.set(entrant.label, entrant);
  }
  return [...byLabel.values()];
}

/** Gives each entrant with `rates`, one for each turn, once its decisions have been checked. */
export async function takeTurns(row, { turns, turnMs, redisUrl, nodeFlags, onTurn }) {
  const workers = row.entrants.map((entrant) => spawn(entrant, nodeFlags(row, entrant)));
  try {
    const players = await Promise.all(
      row.entrants.map((entrant, i) => enter(row, entrant, workers[i], redisUrl)),
    );
    const rates = players.map(() => []);
    for (let turn = -WARM_UP_TURNS; turn < turns; turn++) {
      // The order rotates, so that nobody always follows the same neighbour.
      for (const place of players.keys()) {
        const i = (place + turn + WARM_UP_TURNS) % players.length;
        const rate = await players[i](turnMs);
        if (turn >= 0) rates[i].push(rate);
      }
      onTurn();
    }
    for (const worker of workers) await worker.ask('check');
    return fastestSetUps(row.entrants.map((entrant, i) => ({ ...entrant, rates: rates[i] })));
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
  }
}

/** Gives each entrant with `figures`, one from each of the row's fresh processes. */
export async function readGauge(row, { redisUrl, nodeFlags, onTurn }) {
  const entrants = [];
  for (const entrant of row.entrants) {
    const figures = [];
    while (figures.length < row.runs) {
      const worker = spawn(entrant, ['--expose-gc', ...nodeFlags(row, entrant)]);
      figures.push(await worker.ask('probe', row.probe, entrant.name, { ...entrant.load, redisUrl }));
      await worker.stop();
      onTurn();
    }
    entrants.push({ ...entrant, figures });
  }
  return entrants;
}
