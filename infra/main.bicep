metadata description = 'Poolcast: the function app, its storage, identity and monitoring, and its access to existing AKS clusters.'

targetScope = 'subscription'

@description('Names this installation. Its resources are named after it.')
@minLength(1)
@maxLength(30)
param environmentName string

@description('A region that offers Flex Consumption. The clusters may be elsewhere.')
param location string

@description('The resource group to make for Poolcast.')
param resourceGroupName string = 'rg-${environmentName}'

@description('Resource IDs of the AKS clusters to scale, in any regions and resource groups.')
@minLength(1)
param clusterIds string[]

@description('Resource IDs of the MultiKueue managers that the app dispatches for and does not scale.')
param managerClusterIds string[] = []

@description('Resource IDs of your own node and pod subnets, if the pools use any.')
param nodeSubnetIds string[] = []

@description('Resource IDs of the proximity placement groups that the pools use.')
param placementGroupIds string[] = []

@description('Resource IDs of the public IP prefixes that the pools use.')
param publicIpPrefixIds string[] = []

@description('Whether the app may get the address of each cluster that has Microsoft Entra sign-in. Turn it off if all have kubernetes: false.')
param readKubernetes bool = true

@description('Whether one instance each stays ready for job messages and cycles, for a fee.')
param alwaysReady bool = false

@description('Whether the app may read VM sizes, quota usage and spot placement scores in the subscriptions of the clusters.')
param readSizesAndQuota bool = true

@description('Object IDs of those who may publish the configuration, look at the records and give commands.')
param operatorPrincipalIds string[] = []

@description('Object IDs of those who may send job messages.')
param submitterPrincipalIds string[] = []

@description('For private clusters: the resource ID of a subnet delegated to Microsoft.App/environments.')
param appSubnetId string = ''

@description('When the timer asks for a cycle: six-field cron, in UTC.')
param timerSchedule string = '*/10 * * * * *'

@description('Addresses to mail when an alert fires.')
param alertEmails string[] = []

@description('Resource IDs of your own action groups, to notify when an alert fires.')
param alertActionGroupIds string[] = []

@description('How long a job may wait before an alert fires.')
@minValue(1)
param longWaitMinutes int = 60

param tags object = {}

var suffix = uniqueString(subscription().id, resourceGroupName, environmentName)
var allTags = union(tags, { 'azd-env-name': environmentName })

// A union with nothing drops repeats, which ARM would refuse as duplicate deployments.
var clusters = union(clusterIds, [])
var subnets = union(nodeSubnetIds, [])
var clusterSubscriptions = union(map(clusterIds, id => toLower(split(id, '/')[2])), [])

resource group 'Microsoft.Resources/resourceGroups@2022-09-01' = {
  name: resourceGroupName
  location: location
  tags: allTags
}

module identity 'modules/identity.bicep' = {
  scope: group
  name: 'identity'
  params: {
    name: 'id-poolcast-${suffix}'
    location: location
    tags: allTags
  }
}

module storage 'modules/storage.bicep' = {
  scope: group
  name: 'storage'
  params: {
    name: 'poolcast${suffix}'
    location: location
    tags: allTags
    appPrincipalId: identity.outputs.principalId
    operatorPrincipalIds: union(operatorPrincipalIds, [])
    submitterPrincipalIds: union(submitterPrincipalIds, [])
  }
}

module monitoring 'modules/monitoring.bicep' = {
  scope: group
  name: 'monitoring'
  params: {
    name: 'poolcast-${suffix}'
    location: location
    tags: allTags
    appPrincipalId: identity.outputs.principalId
  }
}

module alerts 'modules/alerts.bicep' = {
  scope: group
  name: 'alerts'
  params: {
    name: 'poolcast-${suffix}'
    location: location
    tags: allTags
    insightsId: monitoring.outputs.insightsId
    emails: union(alertEmails, [])
    actionGroupIds: union(alertActionGroupIds, [])
    longWaitMinutes: longWaitMinutes
  }
}

module app 'modules/app.bicep' = {
  scope: group
  name: 'app'
  params: {
    name: 'poolcast-${suffix}'
    location: location
    tags: allTags
    identityId: identity.outputs.id
    identityClientId: identity.outputs.clientId
    storageAccountName: storage.outputs.name
    packageContainerName: storage.outputs.packageContainerName
    insightsName: monitoring.outputs.insightsName
    subnetId: appSubnetId
    timerSchedule: timerSchedule
    alwaysReady: alwaysReady
  }
}

// An ID reads /subscriptions/[2]/resourceGroups/[4]/providers/NAMESPACE/TYPE/[8]/CHILD_TYPE/[10].
module clusterAccess 'modules/cluster-access.bicep' = [
  for id in clusters: {
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    name: 'poolcast-cluster-${uniqueString(suffix, id)}'
    params: {
      clusterName: split(id, '/')[8]
      readKubernetes: readKubernetes
      principalId: identity.outputs.principalId
    }
  }
]

module managerAccess 'modules/manager-access.bicep' = [
  for id in union(managerClusterIds, []): {
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    name: 'poolcast-manager-${uniqueString(suffix, id)}'
    params: {
      clusterName: split(id, '/')[8]
      principalId: identity.outputs.principalId
    }
  }
]

module subnetAccess 'modules/subnet-access.bicep' = [
  for id in subnets: {
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    name: 'poolcast-subnet-${uniqueString(suffix, id)}'
    params: {
      networkName: split(id, '/')[8]
      subnetName: split(id, '/')[10]
      principalId: identity.outputs.principalId
    }
  }
]

module placementGroupAccess 'modules/placement-group-access.bicep' = [
  for id in union(placementGroupIds, []): {
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    name: 'poolcast-placement-group-${uniqueString(suffix, id)}'
    params: {
      name: split(id, '/')[8]
      principalId: identity.outputs.principalId
    }
  }
]

module ipPrefixAccess 'modules/ip-prefix-access.bicep' = [
  for id in union(publicIpPrefixIds, []): {
    scope: resourceGroup(split(id, '/')[2], split(id, '/')[4])
    name: 'poolcast-ip-prefix-${uniqueString(suffix, id)}'
    params: {
      name: split(id, '/')[8]
      principalId: identity.outputs.principalId
    }
  }
]

module subscriptionAccess 'modules/subscription-access.bicep' = [
  for id in clusterSubscriptions: if (readSizesAndQuota) {
    scope: subscription(id)
    name: 'poolcast-quota-${suffix}'
    params: {
      principalId: identity.outputs.principalId
    }
  }
]

output AZURE_RESOURCE_GROUP string = group.name
output POOLCAST_FUNCTION_APP string = app.outputs.name
output POOLCAST_STORAGE_ACCOUNT string = storage.outputs.name
output POOLCAST_QUEUE_ENDPOINT string = storage.outputs.queueEndpoint
output POOLCAST_CLIENT_ID string = identity.outputs.clientId

@description('The name by which Kubernetes knows the app, for a role binding.')
output POOLCAST_PRINCIPAL_ID string = identity.outputs.principalId
