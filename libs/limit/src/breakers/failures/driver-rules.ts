import { fieldsOf } from './error-chain.js';
import { blame, type FailureRule } from './failure-rule.js';
import { SQL_RULES } from './sql-rules.js';

/** The names by which AWS, Google, Stripe and others say "slow down", often with a status of 400 or 403. */
const THROTTLED = new RegExp(
  [
    'throttl(ed|ing)(Exception|Error)?$',
    '^(user_?)?rate_?limit(ed|_?exceeded|_?error)?$',
    '^too_?many_?requests(Exception)?$',
    '^(Request|Bandwidth|daily)LimitExceeded$',
    '^ProvisionedThroughputExceeded(Exception)?$',
    '^(LimitExceededException|quotaExceeded|SlowDown|PriorRequestNotComplete|TransactionInProgressException)$',
  ].join('|'),
  'i',
);

/** The errors that mean something else than their status says. */
export const RULES_BEFORE_STATUS: readonly FailureRule[] = [
  blame('throttling', { name: THROTTLED }),
  blame('throttling', { code: THROTTLED }),
  // Google's clients, and its APIs through gaxios or axios.
  blame('throttling', { 'errors.0.reason': THROTTLED }),
  blame('throttling', { 'response.data.error.errors.0.reason': THROTTLED }),
  // AWS
  ({ $retryable }) => (fieldsOf($retryable).throttling ? 'throttling' : undefined),
  ({ CancellationReasons: reasons }) =>
    Array.isArray(reasons) && reasons.some((reason) => THROTTLED.test(String(fieldsOf(reason).Code)))
      ? 'throttling'
      : undefined,
  blame('dependency', { name: ['RequestTimeout', 'RequestTimeoutException'] }),
  // Elasticsearch, whose disk is full
  blame('dependency', { 'meta.body.error.type': 'cluster_block_exception' }),
];

/**
 * The errors that have no status. The first rule that matches decides, and an error that none knows is a failure.
 * So a rule blames the dependency only to stop a later rule, or to know an error that arrives as a bare object.
 * To add a package, add its lines here, its real errors to test/drivers/ and its row to docs/failures.md.
 */
export const DRIVER_RULES: readonly FailureRule[] = [
  // A request that Node, fetch or axios will not send as it is, or whose answer is larger than the caller allows
  blame('request', {
    code: /^(ERR_(INVALID_(URL|CHAR|HTTP_TOKEN)|UNESCAPED_CHARACTERS|FR_MAX_BODY_LENGTH_EXCEEDED)|UND_ERR_INVALID_ARG)$/,
  }),
  blame('request', { name: 'TypeError', message: /invalid header (name|value)|to a ByteString/ }),
  blame('request', { name: 'AxiosError', message: /max(Body|Content)Length/ }),
  blame('request', { name: 'URIError' }),

  // Node's sockets and fetch
  blame('dependency', { code: /^(E(CONN|HOST|NET)[A-Z]+|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|EPIPE|UND_ERR_\w+)$/ }),

  ...SQL_RULES,

  // MongoDB: a bad value, type, path, update, regular expression or location, a failed validation, a document too large
  blame('request', {
    name: /^Mongo(Server|BulkWrite)?Error$/,
    code: [2, 9, 14, 28, 40, 52, 56, 66, 121, 168, 241, 10_334, 16_755, 51_024, 51_091],
  }),
  blame('request', { code: 11_000 }),
  // Its many checks of a query's stages, sorts and projections have no names, only places in its source.
  blame('request', { codeName: /^Location\d+$/, message: /\$[a-z]|projection|FieldPath|limit must/i }),
  blame('dependency', { ok: 0, codeName: /./ }),
  blame('request', { name: ['BSONError', 'BSONTypeError', 'MongoInvalidArgumentError'] }),

  // Mongoose
  blame('request', {
    name: /^(Cast|DocumentNotFound|Strict(Mode|Populate)|Version|Object(Parameter|Expected))Error$/,
  }),
  blame('request', { name: 'ValidationError', _message: /validation failed$/i }),

  // TypeORM
  blame('request', {
    name: [
      'EntityNotFoundError',
      'EntityPropertyNotFoundError',
      'OptimisticLockVersionMismatchError',
      'UpdateValuesMissingError',
    ],
  }),

  // Sequelize
  blame('request', {
    name: /^Sequelize(Validation|EmptyResult|OptimisticLock|(Unique|ForeignKey)Constraint)Error$/,
  }),
  blame('request', { 'errors.0.name': 'SequelizeBulkRecordError' }),

  // MikroORM
  blame('request', { name: ['NotFoundError', 'OptimisticLockError'] }),
  blame('request', { name: 'ValidationError', 'getEntity.name': 'getEntity' }),

  // Drizzle's `rollback()`, and Kysely's `executeTakeFirstOrThrow()`
  blame('request', { 'constructor.name': ['TransactionRollbackError', 'NoResultError'] }),

  // Redis: ioredis and node-redis
  blame('request', {
    'constructor.name': ['ReplyError', 'ErrorReply', 'SimpleError'],
    message:
      /^(WRONGTYPE|BUSYGROUP|NOGROUP|ERR (syntax error|wrong number|no such key|[iI]nvalid (expire|cursor|stream ID|longitude)|min or max|string exceeds|(hash )?value is|(index|offset is) out of range|increment))/,
  }),

  // kafkajs
  blame('request', {
    name: /^KafkaJS/,
    type: [
      'MESSAGE_TOO_LARGE',
      'RECORD_LIST_TOO_LARGE',
      'INVALID_RECORD',
      'INVALID_TIMESTAMP',
      'INVALID_TOPIC_EXCEPTION',
      'TOPIC_ALREADY_EXISTS',
      'TOPIC_AUTHORIZATION_FAILED',
      'OFFSET_OUT_OF_RANGE',
    ],
  }),

  // NATS
  blame('request', { name: 'NatsError', code: ['MAX_PAYLOAD_EXCEEDED', 'BAD_SUBJECT'] }),

  // A client's bad token, by jsonwebtoken (and so @nestjs/jwt) and by jose, unless the keys could not be fetched
  blame('request', {
    name: ['JsonWebTokenError', 'TokenExpiredError', 'NotBeforeError'],
    message: /^(?!error in secret or public key callback)/,
  }),
  blame('request', { code: /^ERR_(JW[TSE]_\w+|JWKS_NO_MATCHING_KEY|JOSE_(ALG_NOT_ALLOWED|NOT_SUPPORTED))$/ }),

  // Nodemailer: a recipient that is missing, malformed or rejected for good, and a message that is too large
  blame('request', { code: 'EENVELOPE', command: 'API' }),
  blame('request', { code: 'EENVELOPE', command: 'RCPT TO', response: /^(501|55[0-3])/ }),
  blame('request', { code: 'EMESSAGE', responseCode: 552 }),

  // Firebase. It also calls it an argument error when it cannot fetch the keys that verify a token.
  blame('request', { code: 'auth/argument-error', message: /^(Decoding|Firebase|First argument|verify)/ }),
  blame('request', {
    code: /^auth\/(user-|(id-token|session-cookie)-(expired|revoked)|email-not-found|.*-already-exists|invalid-(id-token|uid|email|password|phone-number|display-name|photo-url)$)/,
  }),
  blame('request', {
    code: /^messaging\/(registration-token-not-registered|payload-size|invalid-(argument|recipient|payload|registration-token))/,
  }),

  // Stripe's check of a webhook
  blame('request', { type: 'StripeSignatureVerificationError' }),

  // OpenAI, within a stream or an answer whose status was 200
  blame('request', { type: 'invalid_request_error' }),
  blame('request', { 'constructor.name': ['LengthFinishReasonError', 'ContentFilterFinishReasonError'] }),
];
