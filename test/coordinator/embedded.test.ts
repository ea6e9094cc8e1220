import { coordinatorSuite } from './suite/index.ts'

coordinatorSuite(() => ({ url: 'embedded', stop() {} }))
