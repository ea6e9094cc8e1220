export { createTestEngine, type TestEngine } from './engine.ts'
