# The alerts of docs/operating.md, for a Prometheus that scrapes GET /api/metrics.
# In the label `cluster`, a fleet goes by its own name.
groups:
  - name: poolcast
    rules:
      - alert: PoolcastNoRecentCycle
        # The app serves the metrics too, so one that is down has none.
        expr: poolcast_alarm{kind=~"stale|fleet_stopped"} > 0 or absent(poolcast_halted)
        for: 7m
        labels: { severity: critical }
        annotations:
          summary: A cluster has had no cycle or a fleet no step for 10 minutes, or the app cannot be scraped. Nothing is bought, admitted or given back.
      - alert: PoolcastBlind
        expr: poolcast_sources_unreadable > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: AKS or a source of jobs of {{ $labels.cluster }} is unreadable. `poolcast status` says what that stops.
      - alert: PoolcastHalted
        expr: poolcast_halted > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Cluster {{ $labels.cluster }} is stopped, paused or otherwise halted.
      - alert: PoolcastBudgetSpent
        expr: poolcast_budgets_spent > 0
        labels: { severity: warning }
        annotations:
          summary: A monthly budget of {{ $labels.cluster }} is spent, so some jobs get no node.
      - alert: PoolcastNeedsAttention
        expr: poolcast_needs_attention > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cluster or fleet {{ $labels.cluster }} has an alarm about a job, a node or a record. See `poolcast status`.
      - alert: PoolcastLongWait
        # Time that a job has allowed itself does not count.
        expr: poolcast_jobs_longest_wait_seconds > 3600
        labels: { severity: warning }
        annotations:
          summary: A job in {{ $labels.cluster }} has waited for more than an hour. `poolcast status` says why.
      - alert: PoolcastPoisonMessages
        expr: poolcast_messages_rejected_lately > 0
        labels: { severity: warning }
        annotations:
          summary: A message was rejected. `poolcast history rejected` shows it with the reason.
      - alert: PoolcastFallbackExhausted
        expr: poolcast_jobs_fallback_exhausted > 0
        labels: { severity: warning }
        annotations:
          summary: Jobs in {{ $labels.cluster }} wait because of holds or quota, with no zone or size left to try. `poolcast status` says what would help.
