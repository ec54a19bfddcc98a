// Alerts on the metrics of scaling/runtime/telemetry.py. Each query returns a row for each cluster or queue in trouble.

param name string
param location string
param tags object
param insightsId string
param emails string[]
param actionGroupIds string[]
param longWaitMinutes int

var byCluster = 'by cluster = tostring(customDimensions.cluster)'

var alerts = [
  {
    name: 'no-recent-cycle'
    description: 'A cluster has had no cycle for 10 minutes, so nothing is bought or given back.'
    severity: 1
    // A silent cluster is known only by its earlier cycles. The second branch covers a day with none at all.
    lookBack: 'P1D'
    dimension: 'cluster'
    query: [
      'let heartbeats = customMetrics | where name == "poolcast.cycle.seconds";'
      'union (heartbeats | summarize seenAt = max(timestamp) ${byCluster}),'
      '  (heartbeats | summarize seenAt = max(timestamp) | where isnull(seenAt) | extend cluster = "all")'
      '| where isnull(seenAt) or seenAt < ago(10m)'
      '| project cluster'
    ]
  }
  {
    name: 'blind'
    description: 'AKS or a scheduler has been unreadable for 15 minutes, so no node is removed.'
    severity: 1
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.sources.unreadable"'
      '| summarize level = min(value) ${byCluster}'
      '| where level > 0'
    ]
  }
  {
    name: 'halted'
    description: 'A cluster has been stopped, paused or otherwise halted for 15 minutes.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.halted"'
      '| summarize level = min(value) ${byCluster}'
      '| where level > 0'
    ]
  }
  {
    name: 'budget-spent'
    description: 'A monthly budget is spent, so some jobs get no node.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.budgets.spent"'
      '| summarize level = max(value) ${byCluster}'
      '| where level > 0'
    ]
  }
  {
    name: 'needs-attention'
    description: 'A job is lost, overdue, unprotected or held past its time, idle nodes cannot be removed, nodes keep failing, a pod is stuck, or records are not stored. See `poolcast status`.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.needs_attention"'
      '| summarize level = min(value) ${byCluster}'
      '| where level > 0'
    ]
  }
  {
    name: 'long-wait'
    description: 'A job has waited for more than ${longWaitMinutes} minutes. `poolcast status` says why.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.jobs.longest_wait_seconds"'
      '| summarize longest = max(value) ${byCluster}'
      '| where longest > ${longWaitMinutes * 60}'
    ]
  }
  {
    name: 'poison-messages'
    description: 'A message was poisoned or rejected. `poolcast history rejected` shows it with the reason.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'queue'
    query: [
      'customMetrics | where name == "poolcast.messages.rejected"'
      '| summarize messages = sum(value) by queue = tostring(customDimensions.queue)'
      '| where messages > 0'
    ]
  }
  {
    name: 'fallback-exhausted'
    description: 'Jobs wait because of holds or quota, with no zone or size left to try.'
    severity: 2
    lookBack: 'PT15M'
    dimension: 'cluster'
    query: [
      'customMetrics | where name == "poolcast.jobs.fallback_exhausted"'
      '| summarize jobs = max(value) ${byCluster}'
      '| where jobs > 0'
    ]
  }
]

resource mail 'Microsoft.Insights/actionGroups@2023-01-01' = if (!empty(emails)) {
  name: 'ag-${name}'
  location: 'global'
  tags: tags
  properties: {
    groupShortName: 'poolcast'
    enabled: true
    emailReceivers: [
      for (email, index) in emails: { name: 'email-${index}', emailAddress: email, useCommonAlertSchema: true }
    ]
  }
}

resource rules 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = [
  for alert in alerts: {
    name: '${name}-${alert.name}'
    location: location
    tags: tags
    kind: 'LogAlert'
    properties: {
      displayName: 'Poolcast: ${alert.name}'
      description: alert.description
      severity: alert.severity
      enabled: true
      scopes: [insightsId]
      evaluationFrequency: 'PT5M'
      windowSize: 'PT15M'
      overrideQueryTimeRange: alert.lookBack
      autoMitigate: true
      // The tables of a workspace that was made a moment ago may not answer yet.
      skipQueryValidation: true
      criteria: {
        allOf: [
          {
            query: join(alert.query, '\n')
            timeAggregation: 'Count'
            operator: 'GreaterThan'
            threshold: 0
            dimensions: [{ name: alert.dimension, operator: 'Include', values: ['*'] }]
            failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
          }
        ]
      }
      actions: { actionGroups: concat(actionGroupIds, empty(emails) ? [] : [mail.id]) }
    }
  }
]
