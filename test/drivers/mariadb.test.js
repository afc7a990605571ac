// MariaDB's client, and Prisma through it, on both servers.
import { after, describe } from 'node:test';
import { PrismaMariaDb } from '@prisma/adapter-mariadb';
import mariadb from 'mariadb';
import { freePort } from '../../harness/free-port.js';
import { prismaFor } from './prisma.js';
import { host, startMariadb, startMysql } from './servers.js';
import { counts, ignores } from './verdicts.js';

const PrismaClient = prismaFor('mysql');
const servers = { MariaDB: await startMariadb(), MySQL: await startMysql() };
const closers = [];
after(async () => {
  for (const close of closers) await close();
  for (const server of Object.values(servers)) await server.stop();
});

function prismaAt(options) {
  const prisma = new PrismaClient({ adapter: new PrismaMariaDb(options) });
  closers.push(() => prisma.$disconnect());
  return prisma;
}

function judgesStatements(run) {
  ignores([
    ['a duplicate', /1062/, () => run('insert into users (id) values (1)')],
    ['a null', /1048/, () => run('insert into users (id) values (null)')],
    ['a missing value', /1364/, () => run('insert into users (age) values (1)')],
    ['a missing parent', /1452/, () => run('update users set boss = 9')],
    ['a failed check', /3819|4025/, () => run('update users set age = -1')],
    ['text that is too long', /1406/, () => run("update users set name = 'too long'")],
    ['text for a number', /1366/, () => run("update users set age = 'x'")],
    ['an unknown choice', /1265/, () => run("update users set role = 'king'")],
    ['an unknown column', /1054/, () => run('select id from users order by colour')],
    ['a malformed regular expression', /3691|1139/, () => run("select 'a' regexp '('")],
    ['a negative limit', /1064/, () => run('select id from users limit -1')],
    ["a trigger's own error", /1644/, () => run('delete from notes')],
  ]);
  counts([
    ['a missing table', /1146/, () => run('select id from orders')],
    ['a killed statement', /1317/, () => run('kill query connection_id()')],
  ]);
}

for (const [name, { port }] of Object.entries(servers)) {
  const address = { host, port, user: 'root', allowPublicKeyRetrieval: true };
  const admin = await mariadb.createConnection({ ...address, multipleStatements: true });
  closers.push(() => admin.end());
  await admin.query(`
    create database shop;
    use shop;
    create table users (
      id int primary key, name varchar(5), age int check (age >= 0), boss int, role enum('staff'),
      foreign key (boss) references users (id)
    );
    create table notes (text text);
    create trigger refuse before delete on notes for each row signal sqlstate '45000';
    insert into notes values ('kept');
    insert into users (id) values (1), (2);
  `);
  const options = { ...address, database: 'shop', connectionLimit: 2 };
  const impatient = { ...options, acquireTimeout: 300, connectTimeout: 100, initializationTimeout: 300 };

  void describe(`mariadb on ${name}`, () => judgesStatements((text) => admin.query(text)));

  void describe(`Prisma on ${name}`, () => {
    const prisma = prismaAt(options);
    const { users } = prisma;
    judgesStatements((text) => prisma.$executeRawUnsafe(text));
    ignores([
      ['a duplicate row', /P2002/, () => users.create({ data: { id: 1 } })],
      ['a missing row', /P2025/, () => users.delete({ where: { id: 9 } })],
      ['a row with no parent', /P2003/, () => users.create({ data: { id: 3, boss: 9 } })],
      ['a row with too long a name', /P2000/, () => users.create({ data: { id: 3, name: 'too long' } })],
      ['a row that fails a check', /3819|4025/, () => users.create({ data: { id: 3, age: -1 } })],
      ['a number out of range', /P2020/, () => users.create({ data: { id: 2 ** 40 } })],
      ['a wrong type', /PrismaClientValidationError/, () => users.findUnique({ where: { id: 'one' } })],
    ]);
    counts([
      [
        'a server that is down',
        /45028/,
        async () => prismaAt({ ...impatient, port: await freePort() }).users.count(),
      ],
      [
        'one that is down, in a raw query',
        /45028/,
        async () => prismaAt({ ...impatient, port: await freePort() }).$queryRaw`select 1`,
      ],
      ['a missing database', /45028/, () => prismaAt({ ...impatient, database: 'gone' }).users.count()],
      ['a column that was never migrated', /P2022/, () => prisma.notes.findMany()],
    ]);
  });
}
