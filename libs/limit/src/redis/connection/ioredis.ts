import type * as Ioredis from 'ioredis';

/** There once `loadIoredis` has resolved. An import at the top would fail before anyone could say what to install. */
export let ioredis: typeof Ioredis;

export async function loadIoredis(): Promise<void> {
  try {
    ioredis ??= await import('ioredis');
  } catch (cause) {
    throw new Error(
      'RedisStorage needs ioredis, whichever client the app uses: run `npm install ioredis`, ' +
        "and pass a URL such as 'redis://host:6379' or ioredis options",
      { cause },
    );
  }
}
