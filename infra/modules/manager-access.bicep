// What the app may do to a MultiKueue manager that it does not scale: learn its address.

param clusterName string
param principalId string

var readActions = ['Microsoft.ContainerService/managedClusters/read']
// As in cluster-access.bicep: without Microsoft Entra sign-in, these credentials would be an administrator's.
var kubernetesActions = ['Microsoft.ContainerService/managedClusters/listClusterUserCredential/action']

resource cluster 'Microsoft.ContainerService/managedClusters@2024-02-01' existing = {
  name: clusterName
}

resource role 'Microsoft.Authorization/roleDefinitions@2022-04-01' = {
  name: guid(cluster.id, principalId, 'poolcast-dispatcher')
  properties: {
    // A role's name must be unique in the whole tenant.
    roleName: 'Poolcast dispatcher ${uniqueString(cluster.id, principalId)}'
    description: 'Gets the address of an AKS cluster.'
    type: 'CustomRole'
    assignableScopes: [resourceGroup().id]
    permissions: [
      {
        actions: concat(readActions, cluster.properties.?aadProfile != null ? kubernetesActions : [])
      }
    ]
  }
}

resource assignment 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: cluster
  name: guid(cluster.id, principalId, role.id)
  properties: {
    principalId: principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', role.name)
  }
}
