import type { IncomingHttpHeaders } from 'node:http';

type Headers = Record<string, unknown>;

/** The contexts of Nest's transports. Only the later releases of Nest 12 have `getMetadata`. */
interface Source {
  getMetadata?(): Headers | undefined;
  /** NATS. */
  getHeaders?(): { keys(): string[]; values(name: string): string[] } | undefined;
  /** MQTT. */
  getPacket?(): { properties?: { userProperties?: Headers } } | undefined;
  /** Kafka and RabbitMQ. */
  getMessage?(): { headers?: Headers; properties?: { headers?: Headers } };
}

/** A message's headers, by their names in lower case. Any value that is neither text nor a number is left out. */
export function headersOfMessage(source: Source | undefined): IncomingHttpHeaders {
  const message = source?.getMessage?.();
  const nats = source?.getHeaders?.();
  const headers = nats?.keys
    ? Object.fromEntries(nats.keys().map((name) => [name, nats.values(name).join()]))
    : (message?.headers ??
      message?.properties?.headers ??
      source?.getPacket?.()?.properties?.userProperties ??
      source?.getMetadata?.());
  const isText = (value: unknown): boolean =>
    ['string', 'number'].includes(typeof value) || Buffer.isBuffer(value);
  const entries = Object.entries(headers ?? {}).filter(([, value]) => isText(value));
  return Object.fromEntries(entries.map(([name, value]) => [name.toLowerCase(), String(value)]));
}
