export type { PostgresPool } from './pool.js';
export { PostgresStorage, type PostgresStorageOptions } from './postgres-storage.js';
