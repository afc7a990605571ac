import { after, describe } from 'node:test';
import mysql from 'mysql2/promise';
import { Sequelize } from 'sequelize';
import { DataSource } from 'typeorm';
import { freePort } from '../../harness/free-port.js';
import { host, startMysql } from './servers.js';
import { counts, ignores } from './verdicts.js';

const server = await startMysql();
const url = `mysql://root@${host}:${server.port}/shop`;
const closers = [];
after(async () => {
  for (const close of closers) await close();
  await server.stop();
});

async function connect(options) {
  const connection = await mysql.createConnection({ host, port: server.port, user: 'root', ...options });
  closers.push(() => connection.destroy());
  return connection;
}

const admin = await connect({ multipleStatements: true });
await admin.query(`
  create database shop;
  use shop;
  create table users (
    id int primary key, name varchar(5) character set latin1, age int check (age >= 0), boss int,
    role enum('staff'), born date, notes json, foreign key (boss) references users (id)
  );
  insert into users (id) values (1), (2);
  create user crowded with max_user_connections 1;
`);

function judgesStatements(run) {
  ignores([
    ['a duplicate', /ER_DUP_ENTRY/, () => run('insert into users (id) values (1)')],
    ['a null', /ER_BAD_NULL_ERROR/, () => run('insert into users (id) values (null)')],
    ['a missing value', /ER_NO_DEFAULT_FOR_FIELD/, () => run('insert into users (age) values (1)')],
    ['a missing parent', /ER_NO_REFERENCED_ROW/, () => run('update users set boss = 9')],
    ['a failed check', /ER_CHECK_CONSTRAINT_VIOLATED/, () => run('update users set age = -1')],
    ['text that is too long', /ER_DATA_TOO_LONG/, () => run("update users set name = 'too long'")],
    ['text for a number', /ER_TRUNCATED_WRONG_VALUE_FOR_FIELD/, () => run("update users set age = 'x'")],
    ['an unknown choice', /WARN_DATA_TRUNCATED/, () => run("update users set role = 'king'")],
    ['a malformed date', /ER_WRONG_VALUE/, () => run("select id from users where born = 'x'")],
    ['malformed JSON', /ER_INVALID_JSON_TEXT/, () => run("update users set notes = '{'")],
    [
      'text that a column cannot hold',
      /convert|collation/,
      () => run("select id from users where name = '🙂'"),
    ],
    ['a negative limit', /ER_PARSE_ERROR/, () => run('select id from users limit -1')],
    ["a procedure's own error", /ER_SIGNAL_EXCEPTION/, () => run("signal sqlstate '45000'")],
  ]);
  counts([['a missing table', /ER_NO_SUCH_TABLE/, () => run('select id from orders')]]);
}

async function deadlock() {
  const both = [await connect({ database: 'shop' }), await connect({ database: 'shop' })];
  const lock = (connection, id) => connection.query('select id from users where id = ? for update', [id]);
  for (const [index, connection] of both.entries()) {
    await connection.query('begin');
    await lock(connection, 1 + index);
  }
  await Promise.all(both.map((each, index) => lock(each, 2 - index).finally(() => each.query('rollback'))));
}

void describe('mysql2', () => {
  judgesStatements((text) => admin.query(text));
  counts([
    ['a refused connection', /ECONNREFUSED/, async () => connect({ port: await freePort() })],
    ['a missing database', /ER_BAD_DB_ERROR/, () => connect({ database: 'gone' })],
    ['a deadlock', /ER_LOCK_DEADLOCK/, deadlock],
    ['a killed statement', /ER_QUERY_INTERRUPTED/, () => admin.query('kill query connection_id()')],
    [
      'too many connections, whose state is that of a bad statement',
      /ER_USER_LIMIT_REACHED.*42000/s,
      () => connect({ user: 'crowded' }).then(() => connect({ user: 'crowded' })),
    ],
    [
      'a full pool',
      /No connections available/,
      async () => {
        const pool = mysql.createPool({ uri: url, connectionLimit: 1, waitForConnections: false });
        closers.push(() => pool.end());
        await pool.getConnection();
        await pool.getConnection();
      },
    ],
  ]);
});

void describe('TypeORM on MySQL', async () => {
  const source = await new DataSource({ type: 'mysql', url }).initialize();
  closers.push(() => source.destroy());
  judgesStatements((text) => source.query(text));
});

void describe('Sequelize on MySQL', () => {
  const sequelize = new Sequelize(url, { logging: false });
  closers.push(() => sequelize.close());
  judgesStatements((text) => sequelize.query(text));
});
