// A row lock will not do as the proxy's turn: it ends with its connection, while the write upstream runs
// on, and it ties that connection up meanwhile. So the turn is a row with a deadline, written in the
// transaction that checks and raises the marks.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Pool } from 'pg'
import { encodeWord } from '../../../protocol/resource.ts'
import { turnTakenElsewhere } from '../../queues.ts'
import { type Claim, FORMAT } from '../../store.ts'
import { postgresStore } from '../../stores/postgres.ts'
import type { OwnedStore } from './open.ts'

const TABLE = `fencepost_proxy_turns_v${FORMAT}`
const PREPARE = `
  SELECT pg_advisory_xact_lock(hashtext('${TABLE}'));
  DO $$ BEGIN IF to_regclass('${TABLE}') IS NULL THEN
    CREATE TABLE ${TABLE} (resource text COLLATE "C" PRIMARY KEY, id uuid NOT NULL, ends_at timestamptz NOT NULL);
  END IF; END $$;
  DELETE FROM ${TABLE} WHERE resource IN
    (SELECT resource FROM ${TABLE} WHERE ends_at < now() FOR UPDATE SKIP LOCKED)`
const TAKE = `
  INSERT INTO ${TABLE} AS turn SELECT unnest($1::text[]), $2, clock_timestamp() + $3 * interval '1 ms'
  ON CONFLICT (resource) DO UPDATE SET id = excluded.id, ends_at = excluded.ends_at
  WHERE turn.ends_at < clock_timestamp()`
// If a crash loses this, the turn merely lasts longer. So it does not wait for the disk.
const END = `
  DELETE FROM ${TABLE} WHERE resource = ANY($1) AND id = $2
  AND set_config('synchronous_commit', 'off', true) = 'off'`

const CONNECT_MS = 5000
const MAX_PAUSE_MS = 50

export async function openPostgres(connectionString: string): Promise<OwnedStore> {
  const { default: pg } = await import('pg').catch((error) => {
    throw error.code === 'ERR_MODULE_NOT_FOUND' ? new Error('it needs a driver. Run: npm install pg') : error
  })
  // A connection that breaks while idle is simply replaced.
  const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: CONNECT_MS }).on('error', () => {})
  await pool.query(PREPARE).catch((error) => pool.end().then(() => Promise.reject(error)))
  return storeOn(pool)
}

function storeOn(pool: Pool): OwnedStore {
  const marks = postgresStore(pool)

  async function take(claim: Claim, turn: unknown[]): Promise<boolean> {
    const transaction = await marks.begin(claim)
    let isTaken = false
    try {
      const { rowCount } = await transaction.tx.query(TAKE, [...turn, claim.maxTurnMs])
      isTaken = rowCount === claim.resources.length
    } finally {
      await transaction.end(isTaken)
    }
    return isTaken
  }

  return {
    close: () => pool.end(),

    async begin(claim) {
      if (claim.resources.length === 0) return { tx: undefined, rollsBack: false, end() {} }
      const deadline = performance.now() + claim.waitMs
      const turn = [claim.resources.map(encodeWord), randomUUID()]
      for (let pauseMs = 1; !(await take(claim, turn)); pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS)) {
        if (performance.now() + pauseMs > deadline) throw turnTakenElsewhere()
        await sleep(pauseMs)
      }
      // The marks are saved already, so the upstream's answer stands even if this fails.
      const end = () =>
        pool.query(END, turn).then(
          () => {},
          (error) => claim.report(error),
        )
      return { tx: undefined, rollsBack: false, end }
    },
  }
}
