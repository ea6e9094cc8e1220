import { coordinatorSuite } from '../../coordinator/suite/index.ts'
import { startCluster } from '../../support/cluster.ts'

coordinatorSuite(() => startCluster())
