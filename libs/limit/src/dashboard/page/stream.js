import { route } from './requests.js';

const SILENCE_MS = 5000;
const RETRY_MS = 2000;
/** A tab that gets no view from another for this long opens a stream of its own. */
const TAKE_OVER_MS = 2500;

/**
 * Follows the app's views. A browser has six connections to a host, so its tabs share one stream: the oldest tab
 * passes each view on, and a younger one that hears it closes its own.
 */
export function follow(onView, onLost) {
  const tabs = new BroadcastChannel(route('events').href);
  const openedAt = performance.timeOrigin + Math.random();
  let source, nextTry;
  let watchdog = setTimeout(lose, SILENCE_MS);

  function disconnect(tryAgainInMs) {
    source?.close();
    source = undefined;
    clearTimeout(nextTry);
    nextTry = setTimeout(connect, tryAgainInMs);
  }

  function connect() {
    source?.close();
    source = new EventSource(route('events'));
    source.addEventListener('message', ({ data }) => {
      tabs.postMessage({ openedAt, data });
      take(data);
    });
    source.addEventListener('renew', connect);
    // A browser gives up after an error status, and never notices silence.
    source.addEventListener('error', lose);
  }

  function take(data) {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE_MS);
    onView(JSON.parse(data));
  }

  function lose() {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, RETRY_MS + SILENCE_MS);
    disconnect(RETRY_MS);
    onLost();
  }

  tabs.addEventListener('message', ({ data: relayed }) => {
    if (source && openedAt < relayed.openedAt) return;
    disconnect(TAKE_OVER_MS);
    take(relayed.data);
  });
  connect();
}
