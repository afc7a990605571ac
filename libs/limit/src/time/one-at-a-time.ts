/**
 * Keeps the runs of a job from overlapping. A call gives the result of a run that starts no earlier than the call, so
 * all who call during one run share the next.
 */
export function oneAtATime<T>(job: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined;
  let next: Promise<T> | undefined;

  function run(): Promise<T> {
    if (running) return (next ??= running.then(runNext, runNext));
    return (running = job().finally(() => (running = undefined)));
  }

  function runNext(): Promise<T> {
    next = undefined;
    return running ?? run();
  }

  return run;
}
