export * from './config-mistakes.js';
