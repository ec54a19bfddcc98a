# What Poolcast may do in a cluster, and no more. Put the app's principal id in the last line, then:
#
#   kubectl apply -f infra/kubernetes-role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolcast
rules:
  # What waits, what runs, and where it can go.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list]
  # How large gangs are, and what their pods will ask for. These kinds need not be installed.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, mpijobs]
    verbs: [list]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  # Closing and reopening nodes, with the taints poolcast/closed and poolcast/avoided.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, get, patch]
  # A Node is deleted before its machine, so that no pod can land on it. It is put back if one just has.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete, create]
  # Lifting the scheduling gate poolcast/placement, saying why a pod is held, and taking the Job's finalizer off a pod
  # that is moved. Not needed if no pod has that gate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Moving services off a closed node, and moving jobs that say poolcast/movable.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Telling pods what was bought. Not needed with `events: false`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Answering Kueue's ProvisioningRequests. These three are not needed with `provisioning_requests: false`.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, localqueues, resourceflavors]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  # Holding Workloads by Poolcast's own AdmissionCheck. Not needed without one.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolcast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poolcast
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: POOLCAST_PRINCIPAL_ID
