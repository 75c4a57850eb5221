# Jobs that the cluster loses, as with a spot node, are run again. The credential needs Actions: write.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: tests
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: ScaleSet
  minRunners: 0
  maxRunners: 50
  keepFailedPods: 1h
  rerunLostJobs:
    # These, whatever their event, so name no deployment. With no list, pull requests and merge groups are run again.
    workflows: [ci.yaml, test-*.yaml]
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
