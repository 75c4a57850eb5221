# Each pod borrows a volume that earlier jobs of this repository have filled with tools, packages and images.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: warm
spec:
  organization: acme
  repository: website
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  maxRunners: 10
  docker: {}
  cache:
    size: 50Gi
    paths: [~/.npm, ~/_work/_tool]
    docker: true
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
