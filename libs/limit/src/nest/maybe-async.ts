export * from '../maybe-async.js';
