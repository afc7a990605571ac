// Puts headers on one message of a `ClientProxy`. Its records would do that too, but an app's own serializer would
// take one for the payload.

type Headers = Record<string, string>;

interface Packet {
  readonly metadata?: Headers;
}

/** NATS's `MsgHdrs`. */
interface NatsHeaders {
  keys(): string[];
  values(name: string): string[];
  append(name: string, value: string): void;
  delete(name: string): void;
}

export interface Publisher {
  publish(this: Publisher, packet: Packet, callback: unknown): unknown;
  readonly options?: {
    readonly headers?: Headers;
    readonly userProperties?: Headers;
    readonly protocolVersion?: number;
  };
  readonly serializer: { serialize(...args: unknown[]): unknown };
  /** Of NATS and RabbitMQ. It adds `options.headers` to those of a record. */
  mergeHeaders?(this: Publisher, own?: unknown): unknown;
}

/** The client and the packet to call `publish` with. The app's own values win. */
export function withHeaders(client: Publisher, packet: Packet, headers: Headers): [Publisher, Packet] {
  // The app's dispatch hook has run by now, so it stays as it is, also if it is set later.
  if ('setOnDispatchHook' in client)
    return [client, { ...packet, metadata: { ...headers, ...packet.metadata } }];
  const changed = changesTo(client, headers);
  const get = (target: Publisher, name: string | symbol): unknown =>
    Reflect.get(name in changed! ? changed! : target, name);
  return [changed ? new Proxy(client, { get }) : client, packet];
}

/** Before packet metadata, each transport has a way of its own. TCP, Redis and MQTT 3 have none. */
function changesTo(client: Publisher, headers: Headers): Partial<Publisher> | undefined {
  const { options = {}, serializer } = client;
  if ('subscribeToResponseOf' in client) {
    const serialize = async (...args: unknown[]): Promise<unknown> => {
      const message = (await serializer.serialize(...args)) as { headers?: object };
      return { ...message, headers: { ...headers, ...message.headers } };
    };
    return { serializer: { serialize } };
  }
  if (options.protocolVersion === 5)
    return { options: { ...options, userProperties: { ...headers, ...options.userProperties } } };
  if (!client.mergeHeaders) return undefined;
  return {
    options: { ...options, headers: { ...headers, ...options.headers } },
    mergeHeaders(own) {
      if (!isNatsHeaders(own)) return client.mergeHeaders!.call(this, own);
      // Nest would write into the app's object, which may go on to other requests.
      const merged = client.mergeHeaders!.call(this) as NatsHeaders;
      for (const name of own.keys()) {
        merged.delete(name);
        for (const value of own.values(name)) merged.append(name, value);
      }
      return merged;
    },
  };
}

const isNatsHeaders = (headers: unknown): headers is NatsHeaders =>
  typeof (headers as Partial<NatsHeaders> | undefined)?.append === 'function';
