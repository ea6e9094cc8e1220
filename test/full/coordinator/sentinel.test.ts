import { coordinatorSuite } from '../../coordinator/suite/index.ts'
import { startSentinel } from '../../support/sentinel.ts'

coordinatorSuite(() => startSentinel())
