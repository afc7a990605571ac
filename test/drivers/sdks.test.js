// Each SDK talks to a server on loopback that answers as its service does. None is left to look for credentials.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { after, describe } from 'node:test';
import { DynamoDB } from '@aws-sdk/client-dynamodb';
import { S3 } from '@aws-sdk/client-s3';
import { CosmosClient } from '@azure/cosmos';
import { BlobServiceClient } from '@azure/storage-blob';
import { Client as Elasticsearch } from '@elastic/elasticsearch';
import { Storage } from '@google-cloud/storage';
import sendgrid from '@sendgrid/mail';
import axios from 'axios';
import { initializeApp } from 'firebase-admin/app';
import { getAuth } from 'firebase-admin/auth';
import { getMessaging } from 'firebase-admin/messaging';
import OpenAI from 'openai';
import Stripe from 'stripe';
import { host } from './servers.js';
import { counts, ignores } from './verdicts.js';

Object.assign(process.env, {
  AWS_EC2_METADATA_DISABLED: 'true',
  METADATA_SERVER_DETECTION: 'none',
  NO_PROXY: host,
});

let respond;
const server = createServer((request, response) => request.resume().on('end', () => respond(response)));
await once(server.listen(0, host), 'listening');
after(() => server.close().closeAllConnections());
const { port } = server.address();
const url = `http://${host}:${port}`;

/** Makes the call while the server answers so. A body that is text is XML. */
function answered(call, status, body = '', headers = {}) {
  const [type, text] = typeof body === 'string' ? ['xml', body] : ['json', JSON.stringify(body)];
  return () => {
    respond = (response) =>
      response.writeHead(status, { 'Content-Type': `application/${type}`, ...headers }).end(text);
    return call();
  };
}

const reset = (call) => () => {
  respond = ({ socket }) => socket.resetAndDestroy();
  return call();
};

const xmlError = (code) => `<Error><Code>${code}</Code><Message>${code}</Message></Error>`;

void describe('the AWS SDK', () => {
  const credentials = { accessKeyId: 'none', secretAccessKey: 'none' };
  const options = {
    endpoint: url,
    region: 'us-east-1',
    credentials,
    maxAttempts: 1,
    defaultsMode: 'standard',
  };
  const s3 = new S3({ ...options, forcePathStyle: true });
  const object = { Bucket: 'photos', Key: 'cat.png' };
  const get = () => s3.getObject(object);
  const write = () => new DynamoDB(options).transactWriteItems({ TransactItems: [] });
  const dynamo = (type, fields) =>
    answered(write, 400, { __type: `com.amazonaws.dynamodb#${type}`, ...fields });
  const cancelled = (Code) =>
    dynamo('TransactionCanceledException', { CancellationReasons: [{ Code: 'None' }, { Code }] });
  ignores([
    ['a missing object', /NoSuchKey/, answered(get, 404, xmlError('NoSuchKey'))],
    ['one with no body', /NotFound/, answered(() => s3.headObject(object), 404)],
    ['an object that has not changed', /304/, answered(get, 304)],
    ['a forbidden object', /AccessDenied/, answered(get, 403, xmlError('AccessDenied'))],
    ['a failed condition', /ConditionalCheckFailed/, dynamo('ConditionalCheckFailedException')],
    ['one in a transaction', /TransactionCanceled/, cancelled('ConditionalCheckFailed')],
  ]);
  counts([
    ['SlowDown', /SlowDown/, answered(get, 503, xmlError('SlowDown'))],
    ['a timeout with a status of 400', /RequestTimeout/, answered(get, 400, xmlError('RequestTimeout'))],
    ['throttling in a transaction', /TransactionCanceled/, cancelled('ThrottlingError')],
    ['a reset connection', /ECONNRESET/, reset(get)],
    // All that the SDK's own retries take for throttling.
    ...[
      'BandwidthLimitExceeded',
      'EC2ThrottledException',
      'LimitExceededException',
      'PriorRequestNotComplete',
      'ProvisionedThroughputExceededException',
      'RequestLimitExceeded',
      'RequestThrottled',
      'RequestThrottledException',
      'SlowDown',
      'ThrottledException',
      'Throttling',
      'ThrottlingException',
      'TooManyRequestsException',
      'TransactionInProgressException',
    ].map((name) => [`${name} with a status of 400`, new RegExp(name), dynamo(name)]),
  ]);
});

const googleError = (code, reason) => ({ error: { code, message: reason, errors: [{ reason }] } });

void describe('Google Cloud Storage', () => {
  // With an endpoint of its own, the client sends no credentials.
  const storage = new Storage({ apiEndpoint: url, projectId: 'shop', retryOptions: { autoRetry: false } });
  const get = () => storage.bucket('photos').file('cat.png').getMetadata();
  const refused = (code, reason) => [
    reason,
    new RegExp(reason),
    answered(get, code, googleError(code, reason)),
  ];
  ignores([refused(404, 'notFound'), refused(403, 'forbidden'), refused(412, 'conditionNotMet')]);
  counts([refused(403, 'rateLimitExceeded'), refused(403, 'quotaExceeded'), refused(503, 'backendError')]);
});

void describe('Azure', () => {
  const blobs = new BlobServiceClient(`${url}/shop`, undefined, { retryOptions: { maxTries: 1 } });
  const download = () => blobs.getContainerClient('photos').getBlobClient('cat.png').download();
  const connectionPolicy = { enableEndpointDiscovery: false, retryOptions: { maxRetryAttemptCount: 0 } };
  const cosmos = new CosmosClient({ endpoint: url, key: 'bm9uZQ==', connectionPolicy });
  after(() => cosmos.dispose());
  const create = () => cosmos.databases.create({ id: 'shop' });
  ignores([
    ['a missing blob', /BlobNotFound/, answered(download, 404, xmlError('BlobNotFound'))],
    ['a conflict in Cosmos DB', /code: 409/, answered(create, 409, { code: 'Conflict' })],
  ]);
  counts([
    ['a busy blob store', /ServerBusy/, answered(download, 503, xmlError('ServerBusy'))],
    ['throttling in Cosmos DB', /code: 429/, answered(create, 429, { code: 'TooManyRequests' })],
  ]);
});

void describe('Stripe', () => {
  const stripe = new Stripe('none', { host, port, protocol: 'http', maxNetworkRetries: 0, telemetry: false });
  const pay = () => stripe.paymentIntents.create({});
  const refused = (status, type, code) => answered(pay, status, { error: { type, code } });
  ignores([
    ['a declined card', /StripeCardError/, refused(402, 'card_error', 'card_declined')],
    [
      'a missing customer',
      /StripeInvalidRequestError/,
      refused(404, 'invalid_request_error', 'resource_missing'),
    ],
    [
      'a forged webhook',
      /SignatureVerification/,
      () => stripe.webhooks.constructEvent('{}', 't=1,v1=0', 'none'),
    ],
  ]);
  counts([
    ['throttling', /StripeRateLimitError/, refused(429, 'invalid_request_error', 'lock_timeout')],
    [
      'throttling with a status of 400',
      /StripeRateLimitError/,
      refused(400, 'invalid_request_error', 'rate_limit'),
    ],
    ['its own error', /StripeAPIError/, refused(500, 'api_error')],
    ['a reset connection', /StripeConnectionError/, reset(pay)],
  ]);
});

void describe('SendGrid', () => {
  sendgrid.setApiKey('SG.none');
  sendgrid.client.setDefaultRequest('baseUrl', url);
  const send = () => sendgrid.send({ from: 'shop@example.test', to: 'ann', subject: 'Hi', text: 'Hi' });
  ignores([['a malformed address', /code: 400/, answered(send, 400, { errors: [] })]]);
  counts([['throttling', /code: 429/, answered(send, 429, { errors: [] })]]);
});

void describe('Firebase', () => {
  process.env.FIREBASE_AUTH_EMULATOR_HOST = `${host}:${port}`;
  const credential = { getAccessToken: async () => ({ access_token: 'none', expires_in: 3600 }) };
  const app = initializeApp({ projectId: 'shop', credential });
  const auth = getAuth(app);
  const refused = (message) => answered(() => auth.createUser({}), 400, { error: { message } });
  ignores([
    ['a duplicate', /email-already-exists/, refused('EMAIL_EXISTS')],
    ['a missing user', /user-not-found/, answered(() => auth.getUser('ann'), 200, {})],
    ['a malformed address', /invalid-email/, () => auth.createUser({ email: 'ann' })],
    ['a malformed token', /argument-error/, () => auth.verifyIdToken('x')],
    ['a message to nobody', /invalid-payload/, () => getMessaging(app).send({})],
  ]);
  counts([
    ['throttling', /quota-exceeded/, refused('QUOTA_EXCEEDED')],
    ['its own error', /internal-error/, refused('INTERNAL_ERROR')],
  ]);
});

void describe('Elasticsearch', () => {
  const client = new Elasticsearch({ node: url, maxRetries: 0, enableMetaHeader: false });
  after(() => client.close());
  const search = () => client.search({ index: 'products' });
  const refused = (status, type) => [
    type,
    new RegExp(type),
    answered(search, status, { status, error: { type } }),
  ];
  ignores([refused(400, 'parsing_exception'), refused(409, 'version_conflict_engine_exception')]);
  counts([
    refused(403, 'cluster_block_exception'),
    refused(429, 'es_rejected_execution_exception'),
    refused(503, 'no_shard_available_action_exception'),
    ['a reset connection', /ConnectionError/, reset(search)],
  ]);
});

void describe('OpenAI', () => {
  const { completions } = new OpenAI({ baseURL: url, apiKey: 'none', maxRetries: 0 }).chat;
  const request = { model: 'small', messages: [] };
  const ask = () => completions.parse(request);
  const stream = async () =>
    (await completions.create({ ...request, stream: true }))[Symbol.asyncIterator]().next();
  const inStream = (type) => answered(stream, 200, `data: ${JSON.stringify({ error: { type } })}\n\n`);
  const finished = (reason) => answered(ask, 200, { choices: [{ finish_reason: reason, message: {} }] });
  ignores([
    [
      'too long a prompt',
      /context_length/,
      answered(ask, 400, { error: { code: 'context_length_exceeded' } }),
    ],
    ['a bad request within a stream', /invalid_request_error/, inStream('invalid_request_error')],
    ['an answer cut short', /length limit/, finished('length')],
    ['a filtered answer', /content filter/, finished('content_filter')],
  ]);
  counts([
    ['throttling', /RateLimitError/, answered(ask, 429, { error: { type: 'invalid_request_error' } })],
    ['its own error within a stream', /server_error/, inStream('server_error')],
    ['a reset connection', /Connection error/, reset(ask)],
  ]);
});

void describe('axios', () => {
  const get = () => axios.get(url, { proxy: false });
  ignores([['a 403', /403/, answered(get, 403, {}, { 'X-RateLimit-Remaining': '12' })]]);
  counts([
    ['a 403 with no requests left', /403/, answered(get, 403, {}, { 'X-RateLimit-Remaining': '0' })],
    ['a 403 with Retry-After', /403/, answered(get, 403, {}, { 'Retry-After': '60' })],
    [
      "a 403 by which Google's APIs throttle",
      /403/,
      answered(get, 403, googleError(403, 'userRateLimitExceeded')),
    ],
  ]);
});
