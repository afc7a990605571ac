import { after, describe } from 'node:test';
import { EntitySchema as MikroSchema, MikroORM } from '@mikro-orm/postgresql';
import { PrismaPg } from '@prisma/adapter-pg';
import { drizzle } from 'drizzle-orm/node-postgres';
import createKnex from 'knex';
import { Kysely, PostgresDialect } from 'kysely';
import pg from 'pg';
import postgres from 'postgres';
import { DataTypes, Sequelize } from 'sequelize';
import { DataSource, EntitySchema } from 'typeorm';
import { freePort } from '../../harness/free-port.js';
import { startPostgres } from '../../harness/postgres-server.js';
import { prismaFor } from './prisma.js';
import { host } from './servers.js';
import { counts, errorOf, ignores } from './verdicts.js';

const PrismaClient = prismaFor('postgresql');

const server = await startPostgres({ settings: { deadlock_timeout: '20ms' } });
const { url } = server;
const deadUrl = `postgres://app@${host}:${await freePort()}/postgres`;
const crowdedUrl = `postgres://crowded:none@${host}:${server.port}/postgres`;
const pool = new pg.Pool({ connectionString: url });
await pool.query(`
  create table users (
    id int primary key, name varchar(5), age int check (age >= 0), boss int references users, token uuid
  );
  insert into users (id) values (1), (2);
  create table notes (text text unique);
  create sequence spent maxvalue 2 start 2;
  select nextval('spent');
  create role crowded login password 'none' connection limit 0;
`);

const closers = [() => pool.end()];
after(async () => {
  for (const close of closers) await close();
  await server.stop();
});

async function connect(connectionString = url) {
  const client = new pg.Client({ connectionString });
  client.on('error', () => {}); // Its query rejects as well.
  await client.connect();
  closers.push(() => client.end());
  return client;
}

/** Runs a statement that deadlocks with another connection, which is patient enough to be the survivor. */
async function deadlock(run) {
  const other = await connect();
  await other.query("set deadlock_timeout = '1 min'; select pg_advisory_lock(2)");
  const victim = errorOf(() =>
    run(`do $$ begin
      perform pg_advisory_xact_lock(1);
      while not exists (select from pg_locks where not granted) loop perform pg_sleep(0.005); end loop;
      perform pg_advisory_xact_lock(2);
    end $$`),
  );
  await other.query(`do $$ begin
    while not exists (select from pg_locks where objid = 1) loop perform pg_sleep(0.005); end loop;
    perform pg_advisory_xact_lock(1);
    perform pg_advisory_unlock(2);
  end $$`);
  throw await victim;
}

async function whileLocked(call) {
  const other = await connect();
  await other.query('begin; select from users for update');
  try {
    await call();
  } finally {
    await other.query('rollback');
  }
}

const WRAPAROUND = 'database is not accepting commands to avoid wraparound data loss in database "postgres"';

/** What holds for every package that can run a statement. */
function judgesStatements(run) {
  ignores([
    ['a duplicate', /23505/, () => run('insert into users (id) values (1)')],
    ['a null', /23502/, () => run('insert into users (id) values (null)')],
    ['a missing parent', /23503/, () => run('insert into users (id, boss) values (3, 9)')],
    ['a failed check', /23514/, () => run('update users set age = -1')],
    ['text that is too long', /22001/, () => run("update users set name = 'too long'")],
    ['a malformed UUID', /22P02/, () => run("delete from users where token = 'x'")],
    ['a malformed search', /42601/, () => run("select to_tsquery('a b &')")],
    ['an unknown column', /42703/, () => run('select id from users order by colour')],
    ["a procedure's own error", /P0001/, () => run("do $$ begin raise 'No credit'; end $$")],
    [
      'a value too large for its index',
      /54000/,
      () => run("insert into notes select string_agg(md5(n::text), '') from generate_series(1, 200) n"),
    ],
    [
      'a row that it would not wait for',
      /55P03/,
      () => whileLocked(() => run('select id from users for update nowait')),
    ],
  ]);
  counts([
    ['a missing table', /42P01/, () => run('select from orders')],
    ['a sequence at its end', /2200H/, () => run("select nextval('spent')")],
    // Two billion transactions would bring this about. These are the server's words and state.
    [
      'a refusal to avoid wraparound',
      /54000/,
      () => run(`do $$ begin raise '${WRAPAROUND}' using errcode = '54000'; end $$`),
    ],
    ['a deadlock', /40P01/, () => deadlock(run)],
    ['a cancelled statement', /57014/, () => run('select pg_cancel_backend(pg_backend_pid()), pg_sleep(9)')],
  ]);
}

void describe('pg', () => {
  judgesStatements((text) => pool.query(text));
  const ids = Array.from({ length: 70_000 }, (_, index) => index + 1);
  ignores([['too many parameters', /08P01/, () => pool.query(`select 1 in ($${ids.join(', $')})`, ids)]]);
  counts([
    ['a refused connection', /ECONNREFUSED/, () => connect(deadUrl)],
    ['too many connections', /53300/, () => connect(crowdedUrl)],
    [
      'a shutdown',
      /57P01/,
      async () => (await connect()).query('select pg_terminate_backend(pg_backend_pid())'),
    ],
    [
      'a full pool',
      /timeout exceeded when trying to connect/,
      async () => {
        const small = new pg.Pool({ connectionString: url, max: 1 });
        const held = await small.connect();
        closers.push(() => (held.release(), small.end()));
        small.options.connectionTimeoutMillis = 10;
        await small.query('select 1');
      },
    ],
  ]);
});

void describe('postgres', () => {
  const sql = postgres(url);
  closers.push(() => sql.end());
  judgesStatements((text) => sql.unsafe(text));
  ignores([['a missing value', /UNDEFINED_VALUE/, () => sql`select ${undefined}`]]);
});

void describe('TypeORM', async () => {
  const columns = { id: { type: Number, primary: true } };
  const entities = [new EntitySchema({ name: 'users', columns })];
  const source = await new DataSource({ type: 'postgres', url, entities }).initialize();
  closers.push(() => source.destroy());
  const users = source.getRepository('users');
  judgesStatements((text) => source.query(text));
  ignores([
    ['a missing row', /EntityNotFoundError/, () => users.findOneByOrFail({ id: 9 })],
    ['an unknown property', /EntityPropertyNotFoundError/, () => users.findBy({ colour: 'red' })],
    ['an empty update', /UpdateValuesMissingError/, () => users.update(1, {})],
  ]);
});

void describe('Sequelize', () => {
  const sequelize = new Sequelize(url, { logging: false });
  closers.push(() => sequelize.close());
  const name = { type: DataTypes.STRING, validate: { isAlpha: true } };
  const users = sequelize.define('users', { name }, { timestamps: false });
  judgesStatements((text) => sequelize.query(text));
  ignores([
    ['a failed validation', /SequelizeValidationError/, () => users.create({ name: '1' })],
    ['one in a bulk insert', /BulkRecordError/, () => users.bulkCreate([{ name: '1' }], { validate: true })],
    ['a missing row', /EmptyResultError/, () => users.findByPk(9, { rejectOnEmpty: true })],
  ]);
  counts([['a refused connection', /ConnectionRefused/, () => new Sequelize(deadUrl).authenticate()]]);
});

void describe('Prisma', () => {
  const clientOf = (connectionString) => new PrismaClient({ adapter: new PrismaPg({ connectionString }) });
  const prisma = clientOf(url);
  closers.push(() => prisma.$disconnect());
  const { users } = prisma;
  judgesStatements((text) => prisma.$executeRawUnsafe(text));
  ignores([
    ['a duplicate row', /P2002/, () => users.create({ data: { id: 1 } })],
    ['a missing row', /P2025/, () => users.delete({ where: { id: 9 } })],
    ['a missing row that must exist', /P2025/, () => users.findUniqueOrThrow({ where: { id: 9 } })],
    ['a row with no parent', /P2003/, () => users.create({ data: { id: 3, boss: 9 } })],
    ['a row with too long a name', /P2000/, () => users.create({ data: { id: 3, name: 'too long' } })],
    ['a row that fails a check', /users_age_check/, () => users.create({ data: { id: 3, age: -1 } })],
    ['a number out of range', /P2020/, () => users.findUnique({ where: { id: 2 ** 40 } })],
    ['a malformed UUID in a filter', /uuid/, () => users.findFirst({ where: { token: 'x' } })],
    ['a wrong type', /PrismaClientValidationError/, () => users.findUnique({ where: { id: 'one' } })],
  ]);
  counts([
    ['a refused connection', /ECONNREFUSED|P1001/, () => clientOf(deadUrl).users.count()],
    ['a column that was never migrated', /P2022/, () => prisma.notes.findMany()],
    ['too many connections', /P2037/, () => clientOf(crowdedUrl).users.count()],
    [
      'a transaction that outlasts its timeout',
      /P2028/,
      () => prisma.$transaction((within) => within.$executeRaw`select pg_sleep(0.1)`, { timeout: 10 }),
    ],
  ]);
});

void describe('MikroORM', async () => {
  const properties = { id: { type: 'number', primary: true }, name: { type: 'string' } };
  const entities = [new MikroSchema({ name: 'users', properties })];
  const orm = await MikroORM.init({ clientUrl: url, entities });
  closers.push(() => orm.close());
  judgesStatements((text) => orm.em.fork().execute(text));
  ignores([
    ['a missing row', /NotFoundError/, () => orm.em.fork().findOneOrFail('users', 9)],
    [
      'a missing value',
      /ValidationError/,
      () => {
        const manager = orm.em.fork();
        manager.create('users', { id: 3 });
        return manager.flush();
      },
    ],
  ]);
});

void describe('Knex', () => {
  const knex = createKnex({ client: 'pg', connection: url });
  closers.push(() => knex.destroy());
  judgesStatements((text) => knex.raw(text));
  counts([
    ['a timeout', /KnexTimeoutError/, () => knex.raw('select pg_sleep(9)').timeout(50, { cancel: true })],
  ]);
});

void describe('Drizzle', () => {
  const database = drizzle(pool);
  judgesStatements((text) => database.execute(text));
  ignores([['a rollback', /Rollback/, () => database.transaction(async (within) => within.rollback())]]);
});

void describe('Kysely', () => {
  const nobody = new Kysely({ dialect: new PostgresDialect({ pool }) })
    .selectFrom('users')
    .where('id', '=', 9);
  ignores([['a missing row', /no result/, () => nobody.executeTakeFirstOrThrow()]]);
});
