# The shortest useful pool: a fresh pod for every job. Workflows use `runs-on: [self-hosted, small]`.
#
#   kubectl create secret generic github --from-literal=token=YOUR_TOKEN
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: small
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [small]
  maxRunners: 10
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
