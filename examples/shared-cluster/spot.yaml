# A pool that prefers spot nodes, and uses on-demand ones while there are none. The node label is Karpenter's.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: spot
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  minRunners: 0
  maxRunners: 50
  fallback:
    after: 3m   # longer than a new node takes
    nodeSelector: {karpenter.sh/capacity-type: on-demand}
  podTemplateSpec:
    spec:
      nodeSelector: {karpenter.sh/capacity-type: spot}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
