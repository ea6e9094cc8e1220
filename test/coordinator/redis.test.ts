import { startRedis } from '../support/redis.ts'
import { coordinatorSuite } from './suite/index.ts'

coordinatorSuite(startRedis)
