apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: acme-linux, namespace: ci}
spec:
  chart: {spec: {chart: gha-runner-scale-set}}
  values:
    githubConfigUrl: http://127.0.0.1:9/acme
    githubConfigSecret: acme-github
    maxRunners: 3
