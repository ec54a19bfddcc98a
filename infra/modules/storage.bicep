// The storage account, with the names of scaling/store/names.py, and who may use it. It has no shared keys.

param name string
param location string
param tags object
param appPrincipalId string
param operatorPrincipalIds string[]
param submitterPrincipalIds string[]

var packageContainerName = 'app-package'
var queueNames = ['poolcast-jobs', 'poolcast-cycles', 'poolcast-jobs-poison', 'poolcast-cycles-poison']
var tableNames = ['jobs', 'runs', 'decisions', 'attempts', 'rejected', 'requests', 'samples']
var containerNames = ['config', 'catalog', 'state', 'snapshots', 'answers', 'app-package']

var appRoles = [
  'b7e6dc6d-f1e8-4753-8033-0f276bb0955b' // Storage Blob Data Owner, which the Functions host needs
  '974c5e8b-45b9-4653-ba55-5f855dd0fb88' // Storage Queue Data Contributor
  tableDataContributor
]
var blobDataContributor = 'ba92f5b4-2d11-453d-a403-e96b0029c9fe'
var queueMessageSender = 'c6a89b2d-59bc-44d0-9896-0f6e12d7b80a'
var tableDataContributor = '0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3'
var blobDataReader = '2a2b9908-6ea1-4ae2-8e65-a410df84e7d1'
var readerRoles = [
  blobDataReader
  '76199698-9eea-4c19-bc75-cec21354c6b6' // Storage Table Data Reader
]

// Commands go into `requests`, `history import` adds to `runs`, and `bench --storage` to `attempts`.
var operatorTableNames = ['requests', 'runs', 'attempts']
var operatorReads = flatten(map(operatorPrincipalIds, id => map(readerRoles, role => { id: id, role: role })))
var operatorWrites = flatten(map(operatorPrincipalIds, id => map(operatorTableNames, table => { id: id, table: table })))

resource account 'Microsoft.Storage/storageAccounts@2023-05-01' = {
  name: name
  location: location
  tags: tags
  kind: 'StorageV2'
  sku: { name: 'Standard_LRS' }
  properties: {
    allowSharedKeyAccess: false
    allowBlobPublicAccess: false
    defaultToOAuthAuthentication: true
    minimumTlsVersion: 'TLS1_2'
    supportsHttpsTrafficOnly: true
  }
}

resource blobService 'Microsoft.Storage/storageAccounts/blobServices@2023-05-01' = {
  parent: account
  name: 'default'
}

resource queueService 'Microsoft.Storage/storageAccounts/queueServices@2023-05-01' = {
  parent: account
  name: 'default'
}

resource tableService 'Microsoft.Storage/storageAccounts/tableServices@2023-05-01' = {
  parent: account
  name: 'default'
}

resource containers 'Microsoft.Storage/storageAccounts/blobServices/containers@2023-05-01' = [
  for containerName in containerNames: {
    parent: blobService
    name: containerName
  }
]

resource queues 'Microsoft.Storage/storageAccounts/queueServices/queues@2023-05-01' = [
  for queueName in queueNames: {
    parent: queueService
    name: queueName
  }
]

resource tables 'Microsoft.Storage/storageAccounts/tableServices/tables@2023-05-01' = [
  for tableName in tableNames: {
    parent: tableService
    name: tableName
  }
]

resource lifecycle 'Microsoft.Storage/storageAccounts/managementPolicies@2023-05-01' = {
  parent: account
  name: 'default'
  properties: {
    policy: {
      rules: [
        {
          name: 'expireSnapshots'
          enabled: true
          type: 'Lifecycle'
          definition: {
            filters: { blobTypes: ['blockBlob'], prefixMatch: ['snapshots/'] }
            actions: { baseBlob: { delete: { daysAfterModificationGreaterThan: 30 } } }
          }
        }
      ]
    }
  }
}

resource appAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for role in appRoles: {
    scope: account
    name: guid(account.id, appPrincipalId, role)
    properties: {
      principalId: appPrincipalId
      principalType: 'ServicePrincipal'
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', role)
    }
  }
]

resource operatorAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principalId in operatorPrincipalIds: {
    scope: containers[indexOf(containerNames, 'config')]
    name: guid(account.id, principalId, blobDataContributor)
    properties: {
      principalId: principalId
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', blobDataContributor)
    }
  }
]

resource operatorReadAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for grant in operatorReads: {
    scope: account
    name: guid(account.id, grant.id, grant.role)
    properties: {
      principalId: grant.id
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', grant.role)
    }
  }
]

resource operatorTableAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for grant in operatorWrites: {
    scope: tables[indexOf(tableNames, grant.table)]
    name: guid(account.id, grant.id, tableDataContributor, grant.table)
    properties: {
      principalId: grant.id
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', tableDataContributor)
    }
  }
]

// A command asks for the cycle that takes it in.
resource operatorCycleAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principalId in operatorPrincipalIds: {
    scope: queues[indexOf(queueNames, 'poolcast-cycles')]
    name: guid(account.id, principalId, queueMessageSender, 'poolcast-cycles')
    properties: {
      principalId: principalId
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', queueMessageSender)
    }
  }
]

// Operators have `poolcast submit`.
resource submitterAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principalId in union(submitterPrincipalIds, operatorPrincipalIds): {
    scope: queues[indexOf(queueNames, 'poolcast-jobs')]
    name: guid(account.id, principalId, queueMessageSender)
    properties: {
      principalId: principalId
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', queueMessageSender)
    }
  }
]

// An answer's name is its submitter's secret. Listing blobs is the same data action as reading one, so no role tells
// them apart, and it takes a condition.
resource submitterAnswerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principalId in submitterPrincipalIds: {
    scope: containers[indexOf(containerNames, 'answers')]
    name: guid(account.id, principalId, blobDataReader, 'answers')
    properties: {
      principalId: principalId
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', blobDataReader)
      conditionVersion: '2.0'
      condition: '(!(ActionMatches{\'Microsoft.Storage/storageAccounts/blobServices/containers/blobs/read\'} AND SubOperationMatches{\'Blob.List\'}))'
    }
  }
]

// `poolcast release` answers waiting submitters without the app.
resource operatorAnswerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for principalId in operatorPrincipalIds: {
    scope: containers[indexOf(containerNames, 'answers')]
    name: guid(account.id, principalId, blobDataContributor, 'answers')
    properties: {
      principalId: principalId
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', blobDataContributor)
    }
  }
]

output name string = account.name
output packageContainerName string = packageContainerName
output queueEndpoint string = account.properties.primaryEndpoints.queue
