// azd's parameters, from its environment: `azd env set NAME VALUE`. Lists are separated by commas.
using 'main.bicep'

var lists = toObject(
  items({
    clusters: readEnvironmentVariable('POOLCAST_CLUSTER_IDS')
    managers: readEnvironmentVariable('POOLCAST_MANAGER_CLUSTER_IDS', '')
    subnets: readEnvironmentVariable('POOLCAST_NODE_SUBNET_IDS', '')
    placementGroups: readEnvironmentVariable('POOLCAST_PLACEMENT_GROUP_IDS', '')
    prefixes: readEnvironmentVariable('POOLCAST_PUBLIC_IP_PREFIX_IDS', '')
    operators: '${readEnvironmentVariable('AZURE_PRINCIPAL_ID', '')},${readEnvironmentVariable('POOLCAST_OPERATOR_IDS', '')}'
    submitters: readEnvironmentVariable('POOLCAST_SUBMITTER_IDS', '')
    emails: readEnvironmentVariable('POOLCAST_ALERT_EMAILS', '')
    actionGroups: readEnvironmentVariable('POOLCAST_ALERT_ACTION_GROUP_IDS', '')
  }),
  list => list.key,
  list => filter(map(split(list.value, ','), entry => trim(entry)), entry => !empty(entry))
)

param environmentName = readEnvironmentVariable('AZURE_ENV_NAME')
param location = readEnvironmentVariable('AZURE_LOCATION')
param clusterIds = lists.clusters
param managerClusterIds = lists.managers
param nodeSubnetIds = lists.subnets
param placementGroupIds = lists.placementGroups
param publicIpPrefixIds = lists.prefixes
param readKubernetes = bool(readEnvironmentVariable('POOLCAST_READ_KUBERNETES', 'true'))
param alwaysReady = bool(readEnvironmentVariable('POOLCAST_ALWAYS_READY', 'false'))
param operatorPrincipalIds = lists.operators
param submitterPrincipalIds = lists.submitters
param readSizesAndQuota = bool(readEnvironmentVariable('POOLCAST_READ_SIZES_AND_QUOTA', 'true'))
param appSubnetId = readEnvironmentVariable('POOLCAST_APP_SUBNET_ID', '')
param alertEmails = lists.emails
param alertActionGroupIds = lists.actionGroups
param longWaitMinutes = int(readEnvironmentVariable('POOLCAST_LONG_WAIT_MINUTES', '60'))
param timerSchedule = readEnvironmentVariable('POOLCAST_TIMER_SCHEDULE', '*/10 * * * * *')
