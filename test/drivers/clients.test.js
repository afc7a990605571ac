// What one caller's input can make a client throw, with the server on loopback in good health.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { after, describe } from 'node:test';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import axios from 'axios';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import jwt from 'jsonwebtoken';
import { ErrorCode, NatsError } from 'nats';
import { host } from './servers.js';
import { counts, ignores } from './verdicts.js';

const web = createServer((request, response) => {
  const status = Number(request.url.slice(1)) || 200;
  request.resume().on('end', () => response.writeHead(status, { Location: '/' }).end('An answer'));
});
await once(web.listen(0, host), 'listening');
const url = `http://${host}:${web.address().port}`;

const [encode, decode] = [(text) => Buffer.from(text), String];
const echo = {
  path: '/Shop/Echo',
  requestSerialize: encode,
  requestDeserialize: decode,
  responseSerialize: encode,
  responseDeserialize: decode,
};
const rpc = new grpc.Server({ 'grpc.max_receive_message_length': 100 });
rpc.addService(
  { echo },
  {
    echo: ({ request }, answer) =>
      request === 'busy' ? answer({ code: 8, details: 'Out of quota' }) : answer(null, request),
  },
);
const rpcPort = await promisify(rpc.bindAsync.bind(rpc))(
  `${host}:0`,
  grpc.ServerCredentials.createInsecure(),
);
after(() => {
  web.close().closeAllConnections();
  rpc.forceShutdown();
});

void describe('gRPC', () => {
  const Shop = grpc.makeGenericClientConstructor({ echo }, 'Shop');
  const send = (text, options) => () => {
    const shop = new Shop(`${host}:${rpcPort}`, grpc.credentials.createInsecure(), options);
    return promisify(shop.echo.bind(shop))(text).finally(() => shop.close());
  };
  const long = 'x'.repeat(200);
  ignores([
    ["a message over the server's limit", /Received message larger/, send(long)],
    ['one that is so only unpacked', /decompresses/, send(long, { 'grpc.default_compression_algorithm': 2 })],
    ["one over the client's limit", /Attempted to send/, send(long, { 'grpc.max_send_message_length': 10 })],
    [
      'an answer over its limit',
      /larger than max/,
      send('Too long', { 'grpc.max_receive_message_length': 2 }),
    ],
    ['a message that cannot be encoded', /serialization failure/, send(7)],
  ]);
  counts([['throttling', /Out of quota/, send('busy')]]);
});

void describe('fetch', () => {
  ignores([
    ['a malformed URL', /ERR_INVALID_URL/, () => fetch('http://')],
    ['a line break in a header', /invalid header value/, () => fetch(url, { headers: { name: 'a\nb' } })],
    ['an emoji in a header', /ByteString/, () => fetch(url, { headers: { name: '🙂' } })],
    ['half an emoji in a path', /URIError/, () => fetch(`${url}/${encodeURIComponent('\ud83d')}`)],
  ]);
});

void describe('axios', () => {
  const http = axios.create({ baseURL: url, proxy: false });
  ignores([
    ['a body that is too large', /maxBodyLength/, () => http.post('/', 'Too long', { maxBodyLength: 2 })],
    ['an answer that is too large', /maxContentLength/, () => http.get('/', { maxContentLength: 2 })],
    ['a redirect that it may not follow', /302/, () => http.get('/302', { maxRedirects: 0 })],
  ]);
});

void describe('tokens', () => {
  const secret = 'A secret of the test';
  const expired = jwt.sign({}, secret, { expiresIn: -1 });
  const signedForKeys = `${Buffer.from('{"alg":"RS256"}').toString('base64url')}.e30.AA`;
  ignores([
    ['a malformed one', /JsonWebTokenError/, () => jwt.verify('x', secret)],
    ['an expired one', /TokenExpiredError/, () => jwt.verify(expired, secret)],
    ['a forged one, by jose', /SIGNATURE_VERIFICATION/, () => jwtVerify(expired, Buffer.from('Another'))],
    ['an expired one, by jose', /ERR_JWT_EXPIRED/, () => jwtVerify(expired, Buffer.from(secret))],
  ]);
  counts([
    [
      'keys that cannot be fetched',
      /key callback/,
      () => promisify(jwt.verify)(expired, (_, give) => give(new Error('Down'))),
    ],
    ['the same by jose', /JOSE/, () => jwtVerify(signedForKeys, createRemoteJWKSet(new URL(`${url}/503`)))],
  ]);
});

// There is no server here: these errors come from the function by which the client makes its own.
void describe('NATS', () => {
  const refuse = (code) => () => Promise.reject(NatsError.errorForCode(code));
  ignores([['a message that is too large', /MAX_PAYLOAD/, refuse(ErrorCode.MaxPayloadExceeded)]]);
  counts([['no responders', /503/, refuse(ErrorCode.NoResponders)]]);
});
