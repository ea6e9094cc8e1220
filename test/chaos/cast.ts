import { startPostgres } from '../support/postgres.ts'
import { startRedis } from '../support/redis.ts'
import { Actor } from './actor.ts'

const WORKERS = 5

const EMPTY_TABLES = `
  DROP SCHEMA public CASCADE;
  CREATE SCHEMA public;
  CREATE TABLE documents (name text PRIMARY KEY, value text, mark bigint);
  CREATE TABLE journal (position bigserial, line text)`

/** What rounds share, because it is slow to start: the actors, and the stores' servers. No fault strikes those. */
export class Cast {
  readonly workers = Array.from({ length: WORKERS }, () => new Actor('worker'))
  readonly apis = [new Actor('api'), new Actor('api')]
  readonly servers = {}

  /** Gives the store's URL. */
  async emptyStore(store: string) {
    if (store === 'postgres') {
      this.servers.postgres ??= await startPostgres()
      await this.servers.postgres.query(EMPTY_TABLES)
    } else if (store === 'redis') {
      this.servers.redis ??= await startRedis()
      await this.servers.redis.call('flushall')
    }
    return this.servers[store]?.url
  }

  /** Resolves once every actor has loaded its code. */
  async ready() {
    await Promise.all([...this.workers, ...this.apis].map((actor) => actor.ask('resume', {})))
  }

  async stop() {
    await Promise.all([...this.workers, ...this.apis].map((actor) => actor.kill()))
    await Promise.all(Object.values(this.servers).map((server) => server.stop()))
  }
}
