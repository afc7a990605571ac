import { setTimeout as sleep } from 'node:timers/promises';

const [STAY_MS, AWAY_MS] = [10_000, 5000];

/** Opens and leaves the dashboard's event stream until `signal` aborts, and gives each visit as a request. */
export async function visitDashboard({ name, url }, signal) {
  const visits = [];
  while (!signal.aborted) {
    const visit = { replica: name, stream: { route: 'GET /limits/events' }, from: performance.now() };
    visits.push({ ...visit, ...(await watch(`${url}/limits/events`)), to: performance.now() });
    await sleep(AWAY_MS);
  }
  return visits;
}

async function watch(url) {
  let text = '';
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(STAY_MS) });
    for await (const chunk of response.body) text += Buffer.from(chunk);
    return { error: `a stream that ended, with status ${response.status}` };
  } catch (error) {
    const views = text.split('\ndata: ').length - 1;
    // One comes each second, whatever the storage is doing.
    if (error.name === 'TimeoutError' && views >= STAY_MS / 2000) return { status: 200 };
    return { error: `${views} views, then ${error.cause ?? error}` };
  }
}
