// Run in an app with no optional peer. Prints what each entry point exports to `import` and to `require`, or what it lacks.
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);

async function namesFrom(load, entry) {
  try {
    return Object.keys(await load(entry)).toSorted();
  } catch (error) {
    return /Cannot find (?:module|package) '([^']+)'/.exec(error.message)?.[1] ?? error.message;
  }
}

const found = {};
for (const path of Object.keys(require('nestjs-limit/package.json').exports)) {
  if (path.endsWith('.json')) continue;
  const entry = path.replace('.', 'nestjs-limit');
  found[entry] = {
    esm: await namesFrom((name) => import(name), entry),
    cjs: await namesFrom(require, entry),
  };
}
console.log(JSON.stringify(found));
