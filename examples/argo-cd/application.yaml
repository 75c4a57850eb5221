# The operator. Point `repoURL` at your copy of this repository, and `image` at your build.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: gar-operator
  namespace: argocd
  # Without it, deleting the application leaves the operator running.
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/gar-operator.git
    targetRevision: main
    path: charts/gar-operator
    helm:
      valuesObject:
        image:
          repository: registry.example.com/gar-operator
          tag: 0.1.0
        githubapp:
          enabled: true
          existingSecret: github-app
  destination:
    server: https://kubernetes.default.svc
    namespace: gar-operator
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
