# A scale set sees GitHub's queue, so it can stay at zero until a job arrives.
# Workflows use `runs-on: on-demand`.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: on-demand
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  minRunners: 0
  maxRunners: 100
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
