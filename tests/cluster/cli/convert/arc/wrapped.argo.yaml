apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: acme-linux, namespace: argocd}
spec:
  destination: {namespace: ci}
  source:
    chart: gha-runner-scale-set
    helm:
      values: |
        githubConfigUrl: http://127.0.0.1:9/acme
        githubConfigSecret: acme-github
        maxRunners: 3
