import { blame, type FailureRule } from './failure-rule.js';

/**
 * The SQLSTATEs of too many rows, bad data, a broken constraint, a bad statement, a view's check, too many columns and
 * an error that a trigger raised. Left out, since no request can succeed: a missing table, a sequence at its end, and
 * a prepared statement that a pooler has mixed up. So is 54000, which stands for any limit of the server.
 */
const BAD_REQUEST = /^(?!42P01|42S02|2200H|42P05|54000)(?:(?:21|22|23|42|44|45|54)[0-9A-Z]{3}|P000[1-3])$/;

/** Under the state of a bad request: no database or engine, too many connections or statements, and no id left. */
const MYSQL_TROUBLE = [167, 1044, 1049, 1203, 1226, 1286, 1461];
/** Under the general state HY000, or that of a warning or a lost connection. */
const MYSQL_BAD_REQUESTS = [
  // A duplicate, a missing value, a failed check, and a row that `NOWAIT` found locked
  [1062, 1364, 3572, 3819],
  // A value that is cut short, of the wrong type, or in the wrong character set
  [1210, 1265, 1267, 1270, 1271, 1300, 1366, 1525, 3854, 3988],
  // Too large a packet, by the server's word and by that of MariaDB's client, and too many parameters
  [1153, 45_046, 1390],
  // A malformed regular expression
  [3685, 3686, 3688, 3689, 3690, 3691, 3692, 3693, 3695, 3696, 3697, 3699],
].flat();

/** The drivers and Prisma have the same number and state under different names. */
const mysqlRules = (number: string, state: string): FailureRule[] => [
  blame('dependency', { [state]: /./, [number]: MYSQL_TROUBLE }),
  blame('request', { [state]: BAD_REQUEST }),
  blame('request', { [state]: /./, [number]: MYSQL_BAD_REQUESTS }),
];

/** The errors of SQL databases' drivers. As in driver-rules.ts, the first rule that matches decides. */
export const SQL_RULES: readonly FailureRule[] = [
  // PostgreSQL: pg, postgres, and Prisma's adapter. A file that the server may not open has the state of a forbidden table.
  blame('dependency', { code: '42501', message: /could not \w+ (file|directory)/ }),
  blame('request', { code: BAD_REQUEST }),
  // A value that is too large, as opposed to a refusal to avoid wraparound. Messages may be translated, routines not.
  blame('dependency', { code: '54000', message: /wraparound/ }),
  blame('request', { code: '54000', message: /too (big|large|long)|exceeds|maximum size|character not/ }),
  blame('request', { code: '54000', routine: /^(_bt_check|index_form|make_tsvector|RelationGetBuffer)/ }),
  // Too many parameters, a row that `NOWAIT` found locked, and a statement after another's error in a transaction
  blame('request', { code: '08P01', message: /bind message/ }),
  blame('request', { code: '55P03', message: /could not obtain lock on row/ }),
  blame('request', { code: ['25P02', 'MAX_PARAMETERS_EXCEEDED', 'UNDEFINED_VALUE'] }),
  blame('dependency', { code: /^[0-9A-Z]{5}$/, severity: /^(ERROR|FATAL|PANIC)$/ }),

  // MySQL and MariaDB: mysql2, mariadb, and Prisma's adapter
  ...mysqlRules('errno', 'sqlState'),
  ...mysqlRules('code', 'state'),
  blame('request', { code: 'ER_DUP_ENTRY' }),

  // SQLite
  blame('request', { code: /^SQLITE_(CONSTRAINT|MISMATCH|TOOBIG)/ }),
  blame('request', { code: 'SQLITE_ERROR', message: /syntax error|malformed JSON|too many SQL variables/ }),

  // SQL Server
  blame('request', {
    code: 'EREQUEST',
    number: [
      // A duplicate, a constraint, a null, text too long, a failed conversion and an overflow
      [2601, 2627, 547, 515, 2628, 8152, 241, 242, 245, 8114, 8169, 220, 8115, 8134],
      // A bad statement, search or page, too many parameters, and what a procedure raises
      [102, 207, 7630, 10_742, 10_744, 8003, 50_000],
    ].flat(),
  }),
  blame('request', { code: 'EPARAM' }),

  // Prisma. A column of its schema that the database lacks (P2022) fails every request.
  blame('request', { code: /^P20(0[0-46-9]|1[1-57-9]|2[0359]|33)$/ }),
  blame('dependency', { code: 'P2022' }),
  blame('request', { name: 'PrismaClientValidationError' }),
  blame('request', { code: 'P2010', 'meta.code': BAD_REQUEST }),
  // What an adapter knows by kind. Its `originalCode` is a state or a number, by the database.
  blame('request', {
    kind: /Violation$|^(LengthMismatch|ValueOutOfRange|InvalidInputValue|ColumnNotFound)$/,
    originalCode: /./,
  }),
  blame('dependency', { kind: /./, originalCode: /./ }),
];
