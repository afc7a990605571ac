import { jest } from '@jest/globals';
import { Script } from '../../libs/limit/src/redis/connection/script.js';
import { SingleConnection } from '../../libs/limit/src/redis/connection/single-connection.js';
import {
  allBecome,
  askingFor,
  openTogether,
  skipAhead,
  startSharingKeys,
  useRedis,
  warnings,
} from './replicas.js';

/** Makes Redis's Lua 5.1 as strict about numbers as 5.4 is, which other servers of its protocol run. */
const STRICT_NUMBERS = `
local tonumber = function(value)
  local number = tonumber(value)
  if type(value) ~= 'string' or not value:find('[nN]') then return number end
end
local string = { format = function(pattern, ...)
  local place = 0
  for kind in pattern:gmatch('%%[%d.]*(%a)') do
    place = place + 1
    assert(kind ~= 'd' or select(place, ...) % 1 == 0, 'number has no integer representation')
  end
  return string.format(pattern, ...)
end }
`;

const redis = useRedis();
afterEach(() => jest.restoreAllMocks());

it('every script runs where no text reads as infinity, and no fraction prints as an integer', async () => {
  const run = Reflect.get(SingleConnection.prototype, 'run');
  const sent: string[] = [];
  jest.spyOn(SingleConnection.prototype, 'run').mockImplementation(function (this: SingleConnection, call) {
    sent.push(String(call.args));
    const script = new Script(STRICT_NUMBERS + call.script.source, call.script.replies);
    return run.call(this, { ...call, script });
  });
  const limits = {
    bucket: { rate: '7/s', maxWait: Infinity },
    slots: { maxConcurrent: 2, maxWait: Infinity },
    quota: { rate: '9/month' },
  };
  const replicas = await startSharingKeys(
    2,
    redis,
    { window: 1000.5 * 3600, maxRetryAfter: '1h' },
    { limits },
  );

  await openTogether(replicas);
  await skipAhead(redis, replicas, 3_600_000);
  await replicas[0].succeed();
  await allBecome(replicas, 'closed');
  const callers = replicas.map(({ forKey }) => forKey('eu'));
  await callers[0].fail(1, askingFor(60));
  await allBecome(callers, 'open');
  await callers[0].breaker.force('closed', 60_000.5);
  await allBecome(callers, 'closed');
  await replicas[0].breaker.override({ consecutiveFailures: false }, 60_000.5);
  for (const name of Object.keys(limits)) {
    expect(await replicas[0].limiters.get(name).take('someone')).toMatchObject({ allowed: true });
    await replicas[0].limiters.get(name).block('someone', 1000.5);
  }

  expect(warnings).toEqual([]);
  expect(sent.filter((args) => /Infinity|NaN/.test(args))).toEqual([]);
});
