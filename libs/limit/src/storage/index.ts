export { SharedStorage, type SharedStorageOptions } from './backend/shared-storage.js';
export type { StorageBackend, StorageChange, StorageReading, StorageWrite } from './storage-backend.js';
