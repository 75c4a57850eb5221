# A pool for one repository, with a GitHub App of its own.
#
#   kubectl create secret generic github-app \
#     --from-literal=GITHUB_APP_INTEGRATION_ID=123456 --from-file=GITHUB_APP_PRIVATE_KEY=key.pem
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: website
spec:
  organization: acme
  repository: website
  appRef: {name: github-app}
  registration: JIT
  labels: [website]
  maxRunners: 5
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
