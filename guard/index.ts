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
export { type Claim, checkIssuer, formatMark, parseMark, type Store, type Transaction } from './store.ts'
export { memoryStore } from './stores/memory.ts'
