# Docker for `docker build`, `container:` jobs and services. The sidecar is privileged.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: docker
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [docker]
  maxRunners: 10
  # `docker: {}` is enough; every field is optional.
  docker:
    args: [--mtu=1400]
    resources:
      requests: {cpu: "1", memory: 2Gi}
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
