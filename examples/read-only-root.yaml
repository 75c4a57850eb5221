# The `restricted` level, and a read-only root too. The runner writes into the directory that it is
# installed in, so each pod first copies that directory to a volume.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: read-only-root
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [read-only-root]
  maxRunners: 10
  podTemplateSpec:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: copy-home
          image: ghcr.io/actions/actions-runner:latest
          command: [cp, -R, /home/runner/., /copy]
          securityContext: &locked
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: home, mountPath: /copy}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          securityContext: *locked
          volumeMounts:
            - {name: home, mountPath: /home/runner}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
