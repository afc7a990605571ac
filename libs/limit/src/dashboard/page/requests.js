/** `fetch` refuses an address with a password in it, which is how a page behind Basic authentication may be opened. */
export const route = (name) =>
  Object.assign(new URL(`../${name}`, import.meta.url), { username: '', password: '' });

/** Gives the app's answer. If it went wrong, its `problem` says how, in words for an operator. */
export async function post(path, request) {
  const response = await fetch(route(path), {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(request),
    // A guard's redirect to a login page must not pass for success.
    redirect: 'manual',
    signal: AbortSignal.timeout(10_000),
  }).catch(() => undefined);
  const doubt = path === 'actions' ? ', so this may or may not have been carried out' : '';
  if (!response) return { problem: `The app did not answer${doubt}.` };
  if (response.type === 'opaqueredirect') return { problem: 'The app asks you to sign in. Reload the page.' };
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  // Bad settings come as a list under a heading, which is written for a log.
  const problem = String(answer?.message ?? `The app answered with status ${response.status}.`)
    .replace(/^.*:\n(?= {2}- )/, '')
    .replace(/^ {2}- /gm, '');
  return { ...answer, problem };
}
