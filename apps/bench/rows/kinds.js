// The kinds of row. An id is `area/name`.
// `file` is the module that builds the contenders; `load` goes to it and to traffic.js.

export const OURS = 'nestjs-limit';

/** The load of work that never leaves the process. */
export const local = { inFlight: 1, perTick: 2000 };

// What suits a peer depends on the machine, so it runs in each of these ways, and its fastest counts.
function setUps(load) {
  if (load.onRedis) return [false, true].map((pipelined) => ({ ...load, pipelined }));
  return load.onPostgres ? [2, 10, 64].map((poolSize) => ({ ...load, poolSize })) : [load];
}

/** Ours beside each of the peers. */
export const race = (id, work, per, file, load, peers) => ({
  id,
  work,
  per,
  file,
  entrants: [
    { label: OURS, name: OURS, load },
    ...peers.flatMap((name) => setUps(load).map((setUp) => ({ label: name, name, load: setUp }))),
  ],
});

/** Ours beside itself as one field of the load grows. */
export const growth = (id, work, file, load, field, sizes) => ({
  id,
  work,
  per: 'CPU second',
  file,
  entrants: sizes.map((size) => ({
    label: size.toLocaleString('en'),
    name: OURS,
    load: { ...load, [field]: size },
  })),
});

/** A figure from a fresh process: `probe` names a function of probes.js. */
export const gauge = (id, work, unit, probe, entrants) => ({
  id,
  work,
  unit,
  probe,
  runs: 1,
  entrants: entrants.map((entrant) => ({
    label: entrant.name ?? OURS,
    name: OURS,
    ...entrant,
  })),
});

const HOLDS = [{}, { label: "the same, less the garbage collector's pauses", load: { lessCollector: true } }];

/** One hiccup of the machine sets a longest hold, so it is taken in several processes. */
export const hold = (id, during, probe) => ({
  ...gauge(id, `Longest event-loop hold while ${during}`, 'ms', probe, HOLDS),
  runs: 3,
});
