export { createTestEngine, type TestEngine } from './engine.ts'
export { type ConformanceCase, type StoreSubject, storeConformance } from './store-conformance.ts'
