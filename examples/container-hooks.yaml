# `container:` jobs without Docker or privilege: the runner's container hooks run each in a pod.
# Jobs get the Role's rights, which include every Secret here. So give this pool a namespace
# of its own, and let it use the operator's credential instead of a Secret beside it.
# The job guard does not cover the pods that the hooks make.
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
  registration: JIT
  labels: [containers]
  maxRunners: 10
  podTemplateSpec:
    spec:
      serviceAccountName: container-hooks
      securityContext: {fsGroup: 1001}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          env:
            - {name: ACTIONS_RUNNER_CONTAINER_HOOKS, value: /home/runner/k8s/index.js}
            - {name: ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER, value: "true"}
            - name: ACTIONS_RUNNER_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            - {name: work, mountPath: /home/runner/_work}
      volumes:
        # The hooks mount the claim `<pod>-work` in the job's pod, so this name matters.
        - name: work
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 10Gi}
