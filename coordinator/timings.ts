import type { Metric, MetricValueWithName, Registry } from 'prom-client'

const SECONDS = [0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 20, 60, 600, Infinity]

/**
 * A histogram of seconds by `group`, in the shape that a registry reads. prom-client's own checks and hashes its
 * labels at every observation, which would cost a sixth of an uncontended lock.
 */
export class Timings {
  readonly name: string
  readonly help: string
  readonly type = 'histogram'
  readonly aggregator = 'sum'
  readonly #groups = new Map<string, { counts: number[]; sum: number }>()

  constructor(registry: Registry, name: string, help: string) {
    this.name = name
    this.help = help
    registry.registerMetric(this as unknown as Metric)
  }

  observe(group: string, seconds: number): void {
    let tally = this.#groups.get(group)
    if (!tally) {
      tally = { counts: SECONDS.map(() => 0), sum: 0 }
      this.#groups.set(group, tally)
    }
    let bucket = 0
    while (seconds > SECONDS[bucket]) bucket++
    tally.counts[bucket]++
    tally.sum += seconds
  }

  async get(): Promise<object> {
    const { name, help, type, aggregator } = this
    const values: MetricValueWithName<string>[] = []
    for (const [group, { counts, sum }] of this.#groups) {
      let total = 0
      SECONDS.forEach((bound, i) => {
        total += counts[i]
        const labels = { le: bound === Infinity ? '+Inf' : bound, group }
        values.push({ metricName: `${name}_bucket`, labels, value: total })
      })
      values.push({ metricName: `${name}_sum`, labels: { group }, value: sum })
      values.push({ metricName: `${name}_count`, labels: { group }, value: total })
    }
    return { name, help, type, aggregator, values }
  }

  reset(): void {
    this.#groups.clear()
  }
}
