// The traffic of a soak: the shop's own, and that of each of the features in ./features.
import { setTimeout as sleep } from 'node:timers/promises';
import { bot, sendTraffic, shoppers } from '../fleet/traffic.js';
import { chainStreams } from './features/chain.js';
import { quotaStream } from './features/quotas.js';
import { DEAD_MS, RECOVERED_MS, webhookStream } from './features/shared-keys.js';
import { reportStream, surgeStreams } from './features/shedding.js';
import { HOLD_MS, LEASE_MS, slotStreams } from './features/slots.js';

const CUSTOMER_STAYS_MS = 2000;
/** The pauses before each reading of a customer's bill and slots. The last two outlast the longest outage. */
const AUDIT_PAUSES_MS = [LEASE_MS + 4 * HOLD_MS, 5000, 6000];

/** Sends requests to a fleet, and writes what came of them into `record`. */
export class Workload {
  #ending = new AbortController();
  #pending = new Set();

  constructor(replicas, record) {
    Object.assign(this, { replicas, record });
  }

  start(random) {
    const steady = [reportStream('normal', 9), reportStream('critical', 6), ...chainStreams(random)];
    this.#track(this.#send([...shoppers(random), bot('POST /orders', 40), ...steady], this.#ending.signal));
    this.#repeat((customer) => this.#visit(customer));
    this.#repeat((turn) => this.#sendFor(1000, webhookStream(`healthy-${turn % 20}`, 'healthy')));
    this.#repeat(async (turn) => {
      await this.#sendFor(DEAD_MS, webhookStream(`flaky-${turn}`, 'dead'));
      await this.#sendFor(RECOVERED_MS, webhookStream(`flaky-${turn}`, 'recovered'));
    });
  }

  /** Triples the reports' traffic, and gives the function that ends that. */
  surge() {
    const surge = new AbortController();
    this.#track(this.#send(surgeStreams(), surge.signal));
    return () => surge.abort();
  }

  /** Lets each customer and host finish, and then asks each replica what it still holds. */
  async stop() {
    this.#ending.abort();
    while (this.#pending.size > 0) await Promise.all(this.#pending);
    // A host whose last calls fell into an outage of the storage keeps the fleet's open record, until a call probes it.
    const stillOpen = new Set((await this.#readStates()).flatMap(({ openKeys }) => openKeys));
    await this.#sendFor(1000, ...[...stillOpen].map((host) => webhookStream(host, 'revisited')));
    this.record.endStates.push(...(await this.#readStates()));
  }

  #readStates() {
    return Promise.all(
      this.replicas.map(async (replica) => ({
        replica: replica.name,
        ...(await this.#read(replica, 'state')),
      })),
    );
  }

  async #visit(customer) {
    await this.#sendFor(CUSTOMER_STAYS_MS, quotaStream(customer), ...slotStreams(customer));
    this.#track(this.#audit(customer));
  }

  /** On the first replica, which is never killed. */
  async #audit(customer) {
    for (const pauseMs of AUDIT_PAUSES_MS) {
      await sleep(pauseMs);
      const from = performance.now();
      const audit = await this.#read(this.replicas[0], `audit?customer=${customer}`);
      this.record.audits.push({ ...audit, customer, from, to: performance.now() });
    }
  }

  async #read({ name, url }, path) {
    const response = await fetch(`${url}/soak/${path}`, { signal: AbortSignal.timeout(30_000) });
    if (!response.ok) throw new Error(`${name} answered ${path} with ${await response.text()}`);
    return response.json();
  }

  #repeat(step) {
    const loop = async () => {
      for (let turn = 0; !this.#ending.signal.aborted; turn++) await step(turn);
    };
    this.#track(loop());
  }

  #sendFor(durationMs, ...streams) {
    return this.#send(streams, AbortSignal.timeout(durationMs));
  }

  #send(streams, signal) {
    const staying = streams.filter(({ hangsUpMs }) => !hangsUpMs);
    return Promise.all([
      sendTraffic({
        replicas: this.replicas,
        streams: staying.map((stream) => ({ client: () => '198.51.100.1', ...stream })),
        signal,
        onResult: (request) => this.record.requests.push(request),
      }),
      ...streams.filter(({ hangsUpMs }) => hangsUpMs).map((stream) => this.#hangUp(stream, signal)),
    ]);
  }

  /** These clients want no answer, so nothing is recorded of them. */
  async #hangUp({ route, perSecond, hangsUpMs }, signal) {
    for (let turn = 0; !signal.aborted; turn++) {
      const live = this.replicas.filter(({ up }) => up);
      fetch(live[turn % live.length].url + route.split(' ')[1], { signal: AbortSignal.timeout(hangsUpMs) })
        .then((response) => response.text())
        .catch(() => {});
      await sleep(1000 / perSecond);
    }
  }

  #track(work) {
    const tracked = work.finally(() => this.#pending.delete(tracked));
    this.#pending.add(tracked);
  }
}
