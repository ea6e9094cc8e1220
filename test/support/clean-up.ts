// Vitest ends its workers with a signal, so their exit handlers never run.
import { afterAll } from 'vitest'
import { cleanUp } from './processes.ts'

afterAll(cleanUp)
