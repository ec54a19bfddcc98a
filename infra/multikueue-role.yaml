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
  # Which regions a job is bound to, and what a Job has finished. A job of a kind that is not here is held.
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [statefulsets, replicasets, deployments]
    verbs: [list]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [list]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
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
