# `container:` jobs in pods of their own, with no Docker and no privilege. The chart gar-pool makes the first three objects.
# The Role's rights include every Secret here. No step gets them: a job without `container:` is refused,
# and the job's pod mounts no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: container-hooks
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: container-hooks
rules:
  - {apiGroups: [""], resources: [pods, secrets], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: container-hooks
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: container-hooks}
subjects:
  - {kind: ServiceAccount, name: container-hooks}
---
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: containers
spec:
  organization: acme
  registration: ScaleSet
  maxRunners: 10
  # `containerJobs: {}` is enough; every field is optional.
  containerJobs:
    podTemplate:
      spec:
        containers:
          # The init container that copies the runner's tools gets these resources too.
          - name: $job
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {memory: 4Gi}
  podTemplateSpec:
    spec:
      serviceAccountName: container-hooks
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
