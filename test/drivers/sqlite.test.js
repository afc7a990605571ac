import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, describe } from 'node:test';
// It has the interface and the error codes of better-sqlite3, and needs no compiler.
import Database from 'libsql';
import { counts, ignores } from './verdicts.js';

const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-sqlite-'));
after(() => rmSync(folder, { recursive: true }));
const [database, other] = [1, 2].map(() => new Database(join(folder, 'shop.db'), { timeout: 0 }));
database.exec('create table users (id integer primary key, age int not null check (age >= 0))');
database.exec('insert into users values (1, 1)');

void describe('SQLite', () => {
  ignores([
    ['a duplicate', /SQLITE_CONSTRAINT/, () => database.exec('insert into users values (1, 1)')],
    ['a null', /SQLITE_CONSTRAINT/, () => database.exec('update users set age = null')],
    ['a failed check', /SQLITE_CONSTRAINT/, () => database.exec('update users set age = -1')],
    ['malformed JSON', /malformed JSON/, () => database.prepare("select json('{')").get()],
    ['a wrong type', /SQLITE_MISMATCH/, () => database.exec("update users set id = 'x'")],
  ]);
  counts([
    ['a missing table', /no such table/, () => database.exec('delete from orders')],
    ['a locked database', /SQLITE_BUSY/, () => [other, database].map((each) => each.exec('begin exclusive'))],
  ]);
});
