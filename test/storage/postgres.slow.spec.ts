// In a slow test, `useStorages` gives PostgreSQL.
import './conformance.spec.js';
import './contract.spec.js';
import './outbox.spec.js';
