# What Poolcast may do on MultiKueue's manager, as its dispatcher. A manager that it does not scale needs no other role.
# Put the app's principal id in the last line, then:
#
#   kubectl apply -f infra/multikueue-role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolcast-dispatcher
rules:
  # What waits, and which clusters could take it.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, multikueueconfigs, multikueueclusters, resourceflavors]
    verbs: [list]
  # Which regions a Job is bound to, and what it has finished.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  # Nominating a cluster, and the annotations that say where a job was sent and why.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  # Not needed with `events: false`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolcast-dispatcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poolcast-dispatcher
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: POOLCAST_PRINCIPAL_ID
