# Passes the `restricted` Pod Security level. Jobs have no `sudo`, and the pool cannot use `docker`.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: restricted
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [restricted]
  maxRunners: 10
  podTemplateSpec:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The image gives its user by name, and the kubelet can only check a number.
        runAsUser: 1001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
