// SQL Server cannot be installed freely, so the real driver talks to a server that speaks just enough of TDS.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { after, describe } from 'node:test';
import mssql from 'mssql';
import { freePort } from '../../harness/free-port.js';
import { host } from './servers.js';
import { counts, ignores } from './verdicts.js';

const [PRELOGIN, LOGIN] = [0x12, 0x10];
const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
/** A version, and no encryption. */
const PRELOGIN_ANSWER = hex('00 000b 0006 01 0011 0001 ff 100000000000 02');
const LOGIN_ACK = hex('ad 0a00 01 74000004 00 10000000');
const DONE = hex('fd 0000 0000 0000000000000000');

function errorToken(number) {
  const token = hex('aa 0e00 00000000 01 10 0000 00 00 01000000');
  token.writeInt32LE(number, 3);
  return token;
}

/** The tokens that answer a message. The statement `fail 2627` gets the error of that number. */
function answerTo(message) {
  if (message[0] === PRELOGIN) return [PRELOGIN_ANSWER];
  if (message[0] === LOGIN) return [LOGIN_ACK, DONE];
  const [, number] = /fail (\d+)/.exec(message.toString('latin1').replaceAll('\0', '')) ?? [];
  return number ? [errorToken(Number(number)), DONE] : [DONE];
}

const server = createServer((socket) =>
  socket.on('data', (message) => {
    const packet = Buffer.concat([hex('04 01 0000 0000 01 00'), ...answerTo(message)]);
    packet.writeUInt16BE(packet.length, 2);
    socket.write(packet);
  }),
);
await once(server.listen(0, host), 'listening');

const connect = (port) =>
  new mssql.ConnectionPool({
    server: host,
    port,
    user: 'app',
    password: 'none',
    options: { encrypt: false },
  }).connect();
const pool = await connect(server.address().port);
after(async () => {
  await pool.close();
  server.close();
});

const numbered = (name, number) => [
  name,
  new RegExp(`number: ${number}\\b`),
  () => pool.batch(`fail ${number}`),
];

void describe('mssql', () => {
  ignores([
    numbered('a duplicate key', 2627),
    numbered('a duplicate in an index', 2601),
    numbered('a broken constraint', 547),
    numbered('a null', 515),
    numbered('too many parameters', 8003),
    numbered("a procedure's own error", 50_000),
    numbered('text that is too long', 2628),
    numbered('a malformed GUID', 8169),
    ['a parameter of the wrong type', /EPARAM/, () => pool.request().input('id', mssql.Int, 'x').query('')],
  ]);
  counts([
    numbered('a deadlock', 1205),
    numbered("Azure SQL's throttling", 40501),
    numbered('a missing table', 208),
    ['a refused connection', /ESOCKET/, async () => connect(await freePort())],
  ]);
});
