# Labels the cluster that Argo CD runs in, so that the ApplicationSet gives it a pool.
# A cluster that was added with `argocd cluster add` has such a Secret already: label that one.
apiVersion: v1
kind: Secret
metadata:
  name: in-cluster
  namespace: argocd
  labels:
    argocd.argoproj.io/secret-type: cluster
    runners: "true"
stringData:
  name: in-cluster
  server: https://kubernetes.default.svc
