import { fieldsOf } from './error-chain.js';
import { blame, type FailureRule } from './failure-rule.js';

/**
 * The SQLSTATEs of too many rows, bad data, a broken constraint, a bad statement, a view's check, a row too large and
 * an error that a trigger raised. A missing table is left out, since no request can succeed without it.
 */
const BAD_SQL_REQUEST = /^(?!42P01|42S02)(?:(?:21|22|23|42|44|45|54)[0-9A-Z]{3}|P000[1-3])$/;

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
];

/**
 * The errors that have no status. The first rule that matches decides, and an error that none knows is a failure.
 * So a rule blames the dependency only to stop a later rule, or to know an error that arrives as a bare object.
 * To add a package, add its lines here, its real errors to test/drivers/ and its row to docs/failures.md.
 */
export const DRIVER_RULES: readonly FailureRule[] = [
  // Node's sockets and fetch
  blame('dependency', { code: /^(E(CONN|HOST|NET)[A-Z]+|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|EPIPE|UND_ERR_\w+)$/ }),

  // PostgreSQL: pg and postgres
  blame('request', { code: BAD_SQL_REQUEST }),
  blame('dependency', { code: /^[0-9A-Z]{5}$/, severity: /^(ERROR|FATAL|PANIC)$/ }),

  // MySQL and MariaDB. Their state 42000 also covers a user with too many connections, and a missing database.
  blame('dependency', { sqlState: '42000', errno: [1044, 1049, 1203, 1226, 1461] }),
  blame('request', { sqlState: BAD_SQL_REQUEST }),
  blame('request', {
    code: [
      'ER_DUP_ENTRY',
      'ER_NO_DEFAULT_FOR_FIELD',
      'ER_TRUNCATED_WRONG_VALUE_FOR_FIELD',
      'ER_WRONG_VALUE',
      'ER_CHECK_CONSTRAINT_VIOLATED',
      'ER_CANT_AGGREGATE_2COLLATIONS',
      'ER_CANNOT_CONVERT_STRING',
      'ER_IMPOSSIBLE_STRING_CONVERSION',
      'ER_NET_PACKET_TOO_LARGE',
      'WARN_DATA_TRUNCATED',
    ],
  }),

  // SQLite
  blame('request', { code: /^SQLITE_(CONSTRAINT|MISMATCH|TOOBIG)/ }),

  // SQL Server: a duplicate, a constraint, a null, text too long, a failed conversion, an overflow, a bad statement
  blame('request', {
    code: 'EREQUEST',
    number: [2601, 2627, 547, 515, 2628, 8152, 241, 242, 245, 8114, 8169, 220, 8115, 8134, 102, 207],
  }),
  blame('request', { code: 'EPARAM' }),

  // MongoDB: a bad value, type, path, update, regular expression or location, a failed validation, a document too large
  blame('request', {
    name: /^Mongo(Server|BulkWrite)?Error$/,
    code: [2, 9, 14, 28, 40, 66, 121, 241, 10_334, 16_755, 51_024, 51_091],
  }),
  blame('request', { code: 11_000 }),
  blame('dependency', { ok: 0, codeName: /./ }),
  blame('request', { name: ['BSONError', 'BSONTypeError', 'MongoInvalidArgumentError'] }),

  // Mongoose
  blame('request', { name: ['CastError', 'DocumentNotFoundError', 'StrictModeError', 'VersionError'] }),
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

  // Prisma. It hands on the database's own code where it has none for the case.
  blame('request', { code: /^P20(0[0-46-9]|1[1-57-9]|2[0359]|33)$/ }),
  blame('request', { name: 'PrismaClientValidationError' }),
  blame('request', { code: 'P2010', 'meta.code': BAD_SQL_REQUEST }),
  blame('request', { 'meta.driverAdapterError.cause.originalCode': BAD_SQL_REQUEST }),

  // MikroORM
  blame('request', { name: ['NotFoundError', 'OptimisticLockError'] }),
  blame('request', { name: 'ValidationError', 'getEntity.name': 'getEntity' }),

  // Drizzle's `rollback()`, and Kysely's `executeTakeFirstOrThrow()`
  blame('request', { 'constructor.name': ['TransactionRollbackError', 'NoResultError'] }),

  // Redis: ioredis and node-redis
  blame('request', {
    'constructor.name': ['ReplyError', 'ErrorReply', 'SimpleError'],
    message:
      /^(WRONGTYPE|BUSYGROUP|NOGROUP|ERR (syntax error|wrong number|no such key|invalid (expire|cursor)|(hash )?value is|(index|offset is) out of range|increment))/,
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
