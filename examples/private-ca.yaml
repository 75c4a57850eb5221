# GitHub Enterprise Server with a private certificate authority. This makes the runners trust it;
# the operator needs it too, in the chart's `caBundle`.
#
#   kubectl create configmap github-ca --from-file=ca.crt
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: internal
spec:
  githubUrl: https://github.example.com
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [internal]
  maxRunners: 10
  podTemplateSpec:
    spec:
      # Joins the image's roots and yours into one bundle, without needing root.
      initContainers:
        - name: trust
          image: ghcr.io/actions/actions-runner:latest
          command: [/bin/sh, -c, cat /etc/ssl/certs/ca-certificates.crt /ca/ca.crt > /trust/bundle.crt]
          volumeMounts:
            - {name: ca, mountPath: /ca}
            - {name: trust, mountPath: /trust}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          env:
            # JavaScript actions do not read the system's bundle.
            - {name: NODE_EXTRA_CA_CERTS, value: /etc/ssl/certs/ca-certificates.crt}
          volumeMounts:
            - {name: trust, mountPath: /etc/ssl/certs/ca-certificates.crt, subPath: bundle.crt}
      volumes:
        - {name: ca, configMap: {name: github-ca}}
        - {name: trust, emptyDir: {}}
