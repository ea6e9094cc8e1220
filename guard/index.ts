export { FencepostError, InvalidArgumentError } from '../protocol/errors.ts'
export {
  BadSignatureError,
  FenceRequiredError,
  ImplausibleTokenError,
  MalformedFenceError,
  OutcomeUnknownError,
  ReadOnlyFenceError,
  Refusal,
  StaleTokenError,
  StoreUnavailableError,
  TransactionAbortedError,
  TurnExpiredError,
  TurnTimeoutError,
  WrongResourceError,
} from '../protocol/refusals.ts'
export { createGuard, type Guard, type RunOptions, type TurnOf } from './guard.ts'
export type { GuardOptions } from './options.ts'
export type { Turn } from './passage.ts'
export { floorMark, type Mark } from './rule.ts'
export {
  type Claim,
  checkIssuer,
  formatMark,
  parseMark,
  type Store,
  type Transaction,
  TurnEndedError,
} from './store.ts'
export { memoryStore } from './stores/memory.ts'
export { mysqlStore } from './stores/mysql.ts'
export type { Orm } from './stores/orm.ts'
export { postgresStore } from './stores/postgres.ts'
export { type RedisTx, redisStore } from './stores/redis.ts'
export { marksDdl } from './stores/sql-dialects.ts'
export { sqliteStore } from './stores/sqlite.ts'
