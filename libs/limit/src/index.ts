export { LimitModule, type LimitModuleAsyncOptions } from './limit.module.js';
export type {
  EnvironmentOptions,
  HeaderStyle,
  LimitModuleOptions,
  LimitOptionsFactory,
  PropagationOptions,
  SheddingOptions,
  SheddingOverride,
} from './config/module-options.js';
export type { Duration, Flag, Numeric, Percentage } from './config/value-types.js';

export { Throttle } from './nest/guard/throttle.guard.js';
export { type LimitSelector, RateLimit, SkipRateLimit } from './nest/guard/rate-limit.decorator.js';
export { AssumeCovered } from './nest/decorating.js';
export { ConnectionLimit } from './nest/connections/connection-limit.decorator.js';
export { RateLimitDecision } from './nest/guard/rate-limit-decision.decorator.js';
export {
  type Decision,
  type PeekOptions,
  type RateLimiter,
  RateLimiters,
  type TakeOptions,
} from './limits/rate-limiter.js';
export type { TopKey, TopOptions } from './limits/top-keys/top-keys.js';
export type {
  AlgorithmName,
  KeySettings,
  LimitClient,
  LookupResult,
  LimitOptions,
  LimitOverride,
  LimitRequest,
  RequestReader,
  StorageErrorPolicy,
} from './config/limit-options.js';

export { CallSignal, CircuitBreaker, Pace } from './nest/methods/decorators.js';
export { CircuitBreakerInterceptor } from './nest/methods/circuit-breaker.interceptor.js';
export type {
  ArgumentsReader,
  AsyncMethodDecorator,
  FallbackOptions,
  MethodOptions,
  OwnBreakerOptions,
  PaceOptions,
} from './nest/methods/method-options.js';
export {
  type AttemptContext,
  type Breaker,
  type BreakerStats,
  CircuitBreakers,
  type Eventually,
  type ExecuteOptions,
  type FleetStats,
} from './breakers/breaker.js';
export type {
  BreakerOptions,
  BreakerOverride,
  CallOptions,
  FailureRules,
  HedgeOptions,
  LastGoodOptions,
  RetryOptions,
} from './config/breaker-options.js';

export { LoadShedding, type SheddingStats } from './shedding/load-shedding.js';
export { LoadGroup, Priority, type PrioritySelector, SkipLoadShedding } from './nest/shedding/decorators.js';
export { UseLoadShedding } from './nest/shedding/enhancer.js';

export { CurrentRequest } from './context/current-request.js';
export type { PriorityLevel } from './context/request-context.js';
export { Deadline, type DeadlineOptions } from './nest/context/deadline.decorator.js';

export {
  type BreakerEvent,
  type CallEvent,
  type CallType,
  type CircuitState,
  type DropEvent,
  type DropReason,
  LimitEvents,
  type RefusalEvent,
  type SheddingEvent,
  type SheddingReason,
  type StorageEvent,
  type TransitionReason,
  type UnsentEvent,
  type UnsentUsage,
} from './events.js';
export { LimitHealth, type LimitHealthResult } from './health.js';
export { LimitStorage } from './storage/limit-storage.js';
export { MemoryStorage, type MemoryStorageOptions } from './storage/memory-storage.js';
export { Clock } from './time/clock.js';

export {
  BulkheadFullException,
  CallTimeoutException,
  CircuitOpenException,
  type LimitErrorBody,
  LimitException,
  LookupUnavailableException,
  OverloadedException,
  PaceExceededException,
  RateLimitException,
  StorageUnavailableException,
} from './exceptions.js';
export { LimitExceptionFilter } from './nest/limit-exception.filter.js';
