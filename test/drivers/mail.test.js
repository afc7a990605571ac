// The real Nodemailer talks to a server on loopback that speaks just enough of SMTP.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { after, describe } from 'node:test';
import nodemailer from 'nodemailer';
import { freePort } from '../../harness/free-port.js';
import { host } from './servers.js';
import { counts, ignores } from './verdicts.js';

/** By the first word of a line. The lines of a message get no reply, until the dot that ends it. */
const USUAL_REPLIES = { EHLO: '250 Hello', MAIL: '250 OK', RCPT: '250 OK', DATA: '354 Go on', '.': '250 OK' };
let replies;
const server = createServer((socket) => {
  socket.write('220 Ready\r\n');
  createInterface(socket).on('line', (line) => {
    const reply = replies[line.split(' ')[0]];
    if (reply) socket.write(`${reply}\r\n`);
  });
});
await once(server.listen(0, host), 'listening');
after(() => server.close());

function send(unusualReplies, { to = 'ann@example.test', port = server.address().port } = {}) {
  replies = { ...USUAL_REPLIES, ...unusualReplies };
  return nodemailer.createTransport({ host, port }).sendMail({ from: 'shop@example.test', to, text: 'Hi' });
}

void describe('Nodemailer', () => {
  ignores([
    ['no recipient', /No recipients/, () => send({}, { to: '' })],
    ['an unknown recipient', /550/, () => send({ RCPT: '550 No such user' })],
    ['a message that is too large', /552/, () => send({ '.': '552 Too large' })],
  ]);
  counts([
    ['throttling', /451/, () => send({ RCPT: '451 Slow down' })],
    ['a rejected sender', /550/, () => send({ MAIL: '550 Daily quota exceeded' })],
    ['a refused connection', /ECONNREFUSED/, async () => send({}, { port: await freePort() })],
  ]);
});
