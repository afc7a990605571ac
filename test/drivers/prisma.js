import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';

const schemaFor = (provider) => `
generator client {
  provider = "prisma-client-js"
  output   = "client"
}

datasource db {
  provider = "${provider}"
}

model users {
  id    Int     @id
  name  String? @db.VarChar(5)
  age   Int?
  boss  Int?
  ${provider === 'postgresql' ? 'token String? @db.Uuid' : ''}
}

model notes {
  id Int @id
}`;

/** Generates Prisma's client for one kind of database, and gives its class. */
export function prismaFor(provider) {
  const folder = join(import.meta.dirname, 'node_modules/.prisma', provider);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'schema.prisma'), schemaFor(provider));
  // Generating a client uses no schema engine, but Prisma would download one unless it is given a path.
  execFileSync('node_modules/.bin/prisma', ['generate', '--schema', join(folder, 'schema.prisma')], {
    cwd: import.meta.dirname,
    env: { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath },
  });
  return createRequire(import.meta.url)(join(folder, 'client')).PrismaClient;
}
