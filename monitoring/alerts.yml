# Prometheus alert rules for Fencepost. Each has cases in alerts.test.yml and an entry in docs/runbook.md.
groups:
  - name: fencepost-coordinator
    rules:
      - alert: FencepostLockHeldTooLong
        # Every replica of the service reads the same Redis. A hold without a limit (a leader's) is left out.
        expr: max without (instance) (fencepost_oldest_hold_seconds) > 20
        labels:
          severity: warning
        annotations:
          summary: A lock has been held for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#fencepostlockheldtoolong

      - alert: FencepostRenewalsFailing
        expr: |
          sum without (outcome) (rate(fencepost_renewals_total{outcome="failed"}[2m]))
            / sum without (outcome) (rate(fencepost_renewals_total[2m])) > 0.1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the renewals on {{ $labels.instance }} fail."
          runbook: docs/runbook.md#fencepostrenewalsfailing

      - alert: FencepostDeadlock
        expr: increase(fencepost_deadlocks_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A wait on {{ $labels.instance }} was failed to break a deadlock.
          runbook: docs/runbook.md#fencepostdeadlock

      - alert: FencepostCounterHealed
        expr: increase(fencepost_token_heals_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} found the token counter behind a token that it had seen."
          runbook: docs/runbook.md#fencepostcounterhealed

      - alert: FencepostDegraded
        expr: fencepost_degraded > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Locks on {{ $labels.instance }} exclude only within that process.
          runbook: docs/runbook.md#fencepostdegraded

      - alert: FencepostRedisDown
        expr: fencepost_redis_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The lock service on {{ $labels.instance }} cannot read the locks in Redis.
          runbook: docs/runbook.md#fencepostredisdown

  - name: fencepost-guard
    rules:
      - alert: FencepostStaleWritesRefused
        expr: |
          sum without (instance, outcome) (
            increase(fencepost_guard_decisions_total{outcome="stale_token"}[10m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: The guard of {{ $labels.job }} refused a holder that had lost its lease.
          runbook: docs/runbook.md#fencepoststalewritesrefused

      - alert: FencepostTurnStuck
        expr: fencepost_guard_oldest_turn_seconds > 10
        labels:
          severity: warning
        annotations:
          summary: A request on {{ $labels.instance }} has had its turn for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#fencepostturnstuck

      - alert: FencepostStoreDown
        # One error stays in the window for a minute, so it takes a run of them to last for two.
        expr: increase(fencepost_guard_store_errors_total[1m]) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The guard on {{ $labels.instance }} cannot use its store, and refuses requests.
          runbook: docs/runbook.md#fencepoststoredown
