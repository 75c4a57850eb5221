# A pool that may want more than its namespace's quota: four of its jobs run at once, and the rest wait.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: runners
spec:
  hard: {requests.cpu: "8", requests.memory: 16Gi}
---
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: rationed
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  minRunners: 0
  maxRunners: 20
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          resources:
            requests: {cpu: "2", memory: 4Gi}   # every container must request what the quota counts
