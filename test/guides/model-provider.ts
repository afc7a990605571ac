import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';

const event = (data: object) => `data: ${JSON.stringify(data)}\n\n`;
const words = (content: string) => event({ choices: [{ delta: { content } }] });

/** A server on loopback that streams as OpenAI's does. Each answer stops after its first word, until it is finished. */
export async function startProvider() {
  const streams = new Set<ServerResponse>();
  const refusals: [status: number, headers?: Record<string, string>][] = [];
  /** When each call came, and how many streams were open before it. */
  const calls: { at: number; beside: number }[] = [];

  const server = createServer((request, response) =>
    request.resume().on('end', () => {
      calls.push({ at: performance.now(), beside: streams.size });
      const refusal = refusals.shift();
      if (refusal) return void response.writeHead(...refusal).end();
      streams.add(response.on('close', () => streams.delete(response)));
      response.writeHead(200, { 'Content-Type': 'text/event-stream' }).write(words('Hello'));
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    streams,
    calls,
    /** The answers to the next calls. */
    refusals,
    /** Ends the open streams, each with a count of 700 tokens. */
    finish() {
      const usage = event({ choices: [], usage: { total_tokens: 700 } });
      for (const stream of streams) stream.end(`${words(' world')}${usage}data: [DONE]\n\n`);
      streams.clear();
    },
    stop: () => server.close().closeAllConnections(),
  };
}
