# Docker with a registry mirror, that mirror's CA, a proxy, and a disk of its own for images.
# First: kubectl create configmap mirror-ca --from-file=ca.crt
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: docker-mirror
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [docker-mirror]
  maxRunners: 10
  docker:
    args: ["--registry-mirror=https://mirror.example.com"]
    env:
      - {name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}
      - {name: NO_PROXY, value: mirror.example.com}
    volumeMounts:
      - {name: mirror-ca, mountPath: /etc/docker/certs.d/mirror.example.com, readOnly: true}
      - {name: images, mountPath: /var/lib/docker}
  podTemplateSpec:
    spec:
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
      volumes:
        - name: mirror-ca
          configMap: {name: mirror-ca}
        - name: images
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 100Gi}
