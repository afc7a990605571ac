// Clients that do not wait for each other, and that hang up when their patience ends. Bare sockets keep them cheap.
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const ROUTES = 100;
const CRITICAL_SHARE = 0.1;

/** The app's routes are divided evenly among the kinds in the mix. */
export const routesEach = (mix) => ROUTES / mix.length;
export const pathOf = (kind, index) => `${kind}-${index}`;

/** Park and Miller's generator, so that every contender meets the same arrivals. */
function seeded(state = 20_240_229) {
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
}

function jsonOf(bytes) {
  const item = { sku: 'A-1042', name: 'Cotton shirt, blue', quantity: 2, price: 19.95, giftWrap: false };
  return JSON.stringify(Array.from({ length: bytes / (JSON.stringify(item).length + 1) }, () => item));
}

function isComplete(response) {
  const bodyAt = response.indexOf('\r\n\r\n') + 4;
  const length = /content-length: (\d+)/i.exec(response)?.[1];
  return bodyAt >= 4 && length !== undefined && response.length >= bodyAt + Number(length);
}

export function surgeTraffic(port, { mix, newConnections, bodyBytes, patienceMs = 1000 }) {
  const random = seeded();
  const body = bodyBytes ? jsonOf(bodyBytes) : '';
  const headers = [
    'Host: bench',
    'Authorization: Bearer 7f3a',
    ...(newConnections ? ['Connection: close'] : []),
    ...(body ? ['Content-Type: application/json', `Content-Length: ${body.length}`] : []),
  ].join('\r\n');
  /** The open connections that carry no request. */
  const idle = [];

  function open() {
    const socket = connect(port, '127.0.0.1').setEncoding('latin1').setNoDelay();
    // The request on a broken connection goes unanswered, and counts as late.
    return socket.on('error', () => {});
  }

  /** Gives `'served'`, `'refused'` or `'late'`. */
  const send = (path, priority, delayMs = 0) =>
    new Promise((resolve, reject) => {
      let socket = idle.pop();
      while (socket && !socket.writable) socket = idle.pop();
      socket ??= open();
      const timer = setTimeout(() => (socket.destroy(), resolve('late')), patienceMs);
      let response = '';
      socket.removeAllListeners('data').on('data', (chunk) => {
        if (!isComplete((response += chunk))) return;
        clearTimeout(timer);
        if (newConnections) socket.destroy();
        else idle.push(socket);
        const outcome = { 200: 'served', 503: 'refused' }[response.slice(9, 12)];
        if (outcome) resolve(outcome);
        else reject(new Error(`Neither served nor refused: ${response}`));
      });
      const method = body && path ? 'POST' : 'GET';
      socket.write(
        `${method} /${path} HTTP/1.1\r\n${headers}\r\nX-Priority: ${priority}\r\nX-Delay-Ms: ${delayMs}\r\n\r\n${body}`,
      );
    });

  function pick(routes) {
    let draw = random() * routes.reduce((sum, { share }) => sum + share, 0);
    const { route, work } = routes.find(({ share }) => (draw -= share) < 0) ?? routes[0];
    // A few routes are busy, and most are quiet.
    return { path: pathOf(route, Math.floor(routesEach(mix) * random() ** 2)), work };
  }

  return {
    /** Opens connections ahead of time. A busy server accepts few new ones, and so would shed load by accident. */
    async connect(count) {
      while (!newConnections && idle.length < count) {
        idle.push(...Array.from({ length: 200 }, open));
        // Once the newest has had an answer, all have been accepted.
        await send('', 'normal');
      }
    },

    /** Calls each route once, as has happened in any app that has run for a while. */
    async visitRoutes() {
      const paths = mix.flatMap(({ route }) =>
        Array.from({ length: routesEach(mix) }, (_, i) => pathOf(route, i)),
      );
      async function client() {
        while (paths.length > 0) await send(paths.pop(), 'normal');
      }
      await Promise.all(Array.from({ length: 4 }, client));
    },

    /** The work a second that gets done for 16 clients who each wait for their answer. */
    async capacity(ms) {
      const working = mix.filter(({ work }) => work > 0);
      const end = performance.now() + ms;
      let done = 0;
      async function client() {
        while (performance.now() < end) {
          const { path, work } = pick(working);
          if ((await send(path, 'normal')) === 'served' && performance.now() < end) done += work;
        }
      }
      await Promise.all(Array.from({ length: 16 }, client));
      return (1000 * done) / ms;
    },

    /**
     * Sends Poisson arrivals of that much work a second. Gives a promise of each request, with its outcome.
     * `delayAt` says how long a route that is `slowing` takes at each moment.
     */
    async offer(workPerSecond, ms, delayAt) {
      const gapMs = (1000 * mix.reduce((sum, { share, work }) => sum + share * work, 0)) / workPerSecond;
      const began = performance.now();
      const requests = [];
      for (let at = 0; at < ms; at -= gapMs * Math.log(random())) {
        while (performance.now() < began + at) await sleep(began + at - performance.now());
        const { path, work } = pick(mix);
        const request = { at, work, priority: random() < CRITICAL_SHARE ? 'critical' : 'normal' };
        requests.push(
          send(path, request.priority, delayAt?.(at)).then((outcome) => ({ ...request, outcome })),
        );
      }
      return requests;
    },

    close() {
      for (const socket of idle) socket.destroy();
    },
  };
}
