import vm from 'node:vm';

// Fastify's plugins `require` these ES modules.
const REQUIRED_ESM = '(middie/node_modules/path-to-regexp|static/node_modules/content-disposition)/';
// Jest loads them as they are on a Node that has this method, and would run the transform's CommonJS as an ES module.
const canRequireEsm = Boolean(vm.SourceTextModule?.prototype.hasAsyncGraph);

export default {
  roots: ['<rootDir>/libs', '<rootDir>/test'],
  testRegex: '\\.spec\\.ts$',
  modulePathIgnorePatterns: ['<rootDir>/test/(package|prometheus|stacks)/'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': ['ts-jest', { useESM: true, tsconfig: 'test/tsconfig.json' }],
    ...(!canRequireEsm && { [REQUIRED_ESM]: '<rootDir>/test/support/to-commonjs.js' }),
  },
  transformIgnorePatterns: [`^(?!.*${REQUIRED_ESM}).*/node_modules/`],
  moduleNameMapper: {
    '^nestjs-limit$': '<rootDir>/libs/limit/src/index.ts',
    '^nestjs-limit/(\\w+)$': '<rootDir>/libs/limit/src/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  testTimeout: 30_000,
  maxWorkers: 2,
  // A worker that has loaded Nest a hundred times needs over half a second to free its heap.
  workerGracefulExitTimeout: 10_000,
};
