import { after, describe } from 'node:test';
import { MongoClient, ObjectId } from 'mongodb';
import mongoose from 'mongoose';
import { freePort } from '../../harness/free-port.js';
import { host, startMongo } from './servers.js';
import { counts, ignores } from './verdicts.js';

const server = await startMongo();
const url = `mongodb://${host}:${server.port}/shop?retryReads=false&retryWrites=false`;
const client = await MongoClient.connect(url);
await mongoose.connect(url);
after(async () => {
  await Promise.all([client.close(), mongoose.disconnect()]);
  await server.stop();
});

const users = await client.db().createCollection('users', { validator: { age: { $not: { $lt: 0 } } } });
await users.createIndex({ place: '2dsphere' });
await users.insertOne({ _id: 1, name: 'Ann' });
const update = (change) => users.updateOne({ _id: 1 }, change);

/** Has the server fail the next `find` with this code. */
async function failWith(errorCode, find = () => users.findOne()) {
  const data = { failCommands: ['find'], errorCode };
  await client.db('admin').command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  await find();
}

void describe('mongodb', () => {
  ignores([
    ['a duplicate', /code: 11000/, () => users.insertOne({ _id: 1 })],
    ['a duplicate in a bulk insert', /MongoBulkWriteError/, () => users.insertMany([{ _id: 1 }])],
    ['a failed validation', /code: 121/, () => users.insertOne({ age: -1 })],
    ['an unknown operator', /code: 2\b/, () => users.findOne({ age: { $near_enough: 1 } })],
    ['an unknown update', /code: 9\b/, () => update({ $double: { age: 1 } })],
    ['a wrong type', /code: 14\b/, () => update({ $inc: { name: 1 } })],
    ['a wrong path', /code: 28\b/, () => update({ $set: { 'name.first': 'A' } })],
    ['updates that conflict', /code: 40\b/, () => update({ $set: { age: 1 }, $inc: { age: 1 } })],
    ['a change of id', /code: 66\b/, () => update({ $set: { _id: 2 } })],
    ['a negative skip', /skip/, () => users.find().skip(-1).toArray()],
    ['a limit of zero in a pipeline', /limit/, () => users.aggregate([{ $limit: 0 }]).toArray()],
    ['a sort by no field', /FieldPath/, () => users.find().sort({ 'a..b': 1 }).toArray()],
    ['a mixed projection', /projection/, () => users.findOne({}, { projection: { a: 1, b: 0 } })],
    ['a malformed regular expression', /code: 51091/, () => users.findOne({ name: { $regex: '(' } })],
    ['a place off the globe', /code: 16755/, () => users.insertOne({ place: [999, 999] })],
    ['a malformed id', /BSONError/, () => new ObjectId('x')],
    ['an update with no operator', /MongoInvalidArgumentError/, () => update({ age: 1 })],
  ]);
  counts([
    ["an unreachable host, whose code is gRPC's ALREADY_EXISTS", /HostUnreachable/, () => failWith(6)],
    ['a timeout', /MaxTimeMSExpired/, () => failWith(50)],
    ['a write conflict', /WriteConflict/, () => failWith(112)],
    ['throttling, whose code looks like a status', /RateLimitExceeded/, () => failWith(462)],
    ['a shutdown', /ShutdownInProgress/, () => failWith(91)],
    [
      'no server',
      /MongoServerSelectionError/,
      async () => MongoClient.connect(`mongodb://${host}:${await freePort()}/?serverSelectionTimeoutMS=20`),
    ],
  ]);
});

void describe('Mongoose', async () => {
  const fields = { name: { type: String, required: true } };
  const Pet = mongoose.model('Pet', new mongoose.Schema(fields, { strict: 'throw' }));
  const Plan = mongoose.model('Plan', new mongoose.Schema(fields, { optimisticConcurrency: true }));
  const { _id } = await Pet.create({ name: 'Rex' });
  ignores([
    ['a duplicate', /code: 11000/, () => Pet.create({ _id, name: 'Rex' })],
    ['a failed validation', /ValidationError/, () => Pet.create({})],
    ['one in an update', /ValidationError/, () => Pet.updateOne({}, { name: '' }, { runValidators: true })],
    ['a malformed id', /CastError/, () => Pet.findById('x')],
    ['text for a filter', /ObjectParameterError/, () => Pet.find('x')],
    ['an unknown path to populate', /StrictPopulateError/, () => Pet.findOne().populate('owner')],
    ['a missing document', /DocumentNotFoundError/, () => Pet.findOne({ name: 'Tom' }).orFail()],
    ['an unknown field', /StrictModeError/, () => Pet.create({ name: 'Rex', wings: 2 })],
    [
      'a stale version',
      /VersionError/,
      async () => {
        const stale = await Plan.create({ name: 'free' });
        await (await Plan.findById(stale.id)).set({ name: 'pro' }).save();
        await stale.set({ name: 'team' }).save();
      },
    ],
  ]);
  counts([['a failover', /PrimarySteppedDown/, () => failWith(189, () => Pet.findOne())]]);
});
