# A pool whose pods Kueue admits, through the LocalQueue `runners`. docs/shared-clusters.md has the queues.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: queued
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  minRunners: 0
  maxRunners: 20
  drainTimeout: 15m   # the longest that a job holds up its preemption
  podTemplateSpec:
    metadata:
      labels:
        kueue.x-k8s.io/queue-name: runners
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          resources:
            requests: {cpu: "2", memory: 4Gi}
