# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 15s

tests:
  - name: a hold over 20 s alerts once for all replicas
    interval: 15s
    input_series:
      - series: fencepost_oldest_hold_seconds{job="shop",instance="a"}
        values: 5 20 35 0
      - series: fencepost_oldest_hold_seconds{job="shop",instance="b"}
        values: 5 20 34 0
    alert_rule_test:
      - { eval_time: 15s, alertname: FencepostLockHeldTooLong, exp_alerts: [] }
      - eval_time: 30s
        alertname: FencepostLockHeldTooLong
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: A lock has been held for 35s.
              runbook: docs/runbook.md#fencepostlockheldtoolong
      - { eval_time: 45s, alertname: FencepostLockHeldTooLong, exp_alerts: [] }

  - name: renewals that keep failing alert, and a short outage does not
    interval: 15s
    input_series:
      - series: fencepost_renewals_total{job="shop",instance="a",outcome="ok"}
        values: 0+3x40
      - series: fencepost_renewals_total{job="shop",instance="a",outcome="failed"}
        values: 0+1x40
      - series: fencepost_renewals_total{job="shop",instance="b",outcome="ok"}
        values: 0+3x40
      - series: fencepost_renewals_total{job="shop",instance="b",outcome="failed"}
        values: 0 0 50x38
    alert_rule_test:
      - { eval_time: 2m, alertname: FencepostRenewalsFailing, exp_alerts: [] }
      - eval_time: 3m45s
        alertname: FencepostRenewalsFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: a }
            exp_annotations:
              summary: 25% of the renewals on a fail.
              runbook: docs/runbook.md#fencepostrenewalsfailing

  - name: one deadlock alerts for ten minutes
    interval: 15s
    input_series:
      - series: fencepost_deadlocks_total{job="shop",instance="a"}
        values: 0x4 1x60
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostDeadlock, exp_alerts: [] }
      - eval_time: 2m
        alertname: FencepostDeadlock
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: A wait on a was failed to break a deadlock.
              runbook: docs/runbook.md#fencepostdeadlock
      - { eval_time: 12m, alertname: FencepostDeadlock, exp_alerts: [] }

  - name: one heal alerts for ten minutes
    interval: 15s
    input_series:
      - series: fencepost_token_heals_total{job="shop",instance="a"}
        values: 0x4 1x60
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostCounterHealed, exp_alerts: [] }
      - eval_time: 2m
        alertname: FencepostCounterHealed
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: a found the token counter behind a token that it had seen.
              runbook: docs/runbook.md#fencepostcounterhealed
      - { eval_time: 12m, alertname: FencepostCounterHealed, exp_alerts: [] }

  - name: a minute on local locks alerts, and a failover does not
    interval: 15s
    input_series:
      - series: fencepost_degraded{job="shop",instance="a"}
        values: 0 1x6 0
      - series: fencepost_degraded{job="shop",instance="b"}
        values: 0x3 1 1 1 0 0
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostDegraded, exp_alerts: [] }
      - eval_time: 1m30s
        alertname: FencepostDegraded
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: a }
            exp_annotations:
              summary: Locks on a exclude only within that process.
              runbook: docs/runbook.md#fencepostdegraded
      - { eval_time: 2m, alertname: FencepostDegraded, exp_alerts: [] }

  - name: a minute without Redis alerts, and a failover does not
    interval: 15s
    input_series:
      - series: fencepost_redis_up{job="shop",instance="a"}
        values: 1 0x6 1
      - series: fencepost_redis_up{job="shop",instance="b"}
        values: 1x3 0 0 0 1 1
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostRedisDown, exp_alerts: [] }
      - eval_time: 1m30s
        alertname: FencepostRedisDown
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: a }
            exp_annotations:
              summary: The lock service on a cannot read the locks in Redis.
              runbook: docs/runbook.md#fencepostredisdown
      - { eval_time: 2m, alertname: FencepostRedisDown, exp_alerts: [] }

  - name: one stale request alerts, and other outcomes do not
    interval: 15s
    input_series:
      - series: fencepost_guard_decisions_total{job="shop",instance="a",outcome="stale_token"}
        values: 0x4 1x60
      - series: fencepost_guard_decisions_total{job="shop",instance="a",outcome="admitted"}
        values: 0+100x64
      - series: fencepost_guard_decisions_total{job="shop",instance="a",outcome="fence_required"}
        values: 0+1x64
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostStaleWritesRefused, exp_alerts: [] }
      - eval_time: 2m
        alertname: FencepostStaleWritesRefused
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: The guard of shop refused a holder that had lost its lease.
              runbook: docs/runbook.md#fencepoststalewritesrefused
      - { eval_time: 12m, alertname: FencepostStaleWritesRefused, exp_alerts: [] }

  - name: a turn over 10 s alerts
    interval: 15s
    input_series:
      - series: fencepost_guard_oldest_turn_seconds{job="shop",instance="a"}
        values: 0 10 25 0
    alert_rule_test:
      - { eval_time: 15s, alertname: FencepostTurnStuck, exp_alerts: [] }
      - eval_time: 30s
        alertname: FencepostTurnStuck
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: A request on a has had its turn for 25s.
              runbook: docs/runbook.md#fencepostturnstuck
      - { eval_time: 45s, alertname: FencepostTurnStuck, exp_alerts: [] }

  - name: a run of store errors alerts, and a single one does not
    interval: 15s
    input_series:
      - series: fencepost_guard_store_errors_total{job="shop",instance="a"}
        values: 0+5x12 60x12
      - series: fencepost_guard_store_errors_total{job="shop",instance="b"}
        values: 0 1x24
    alert_rule_test:
      - { eval_time: 1m, alertname: FencepostStoreDown, exp_alerts: [] }
      - eval_time: 2m30s
        alertname: FencepostStoreDown
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: a }
            exp_annotations:
              summary: The guard on a cannot use its store, and refuses requests.
              runbook: docs/runbook.md#fencepoststoredown
      - { eval_time: 5m, alertname: FencepostStoreDown, exp_alerts: [] }
