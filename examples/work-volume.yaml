# Each pod gets a volume of its own for the job's files, created and deleted with the pod.
apiVersion: garo.tietoevry.com/v1alpha1
kind: GithubActionRunner
metadata:
  name: large-disk
spec:
  organization: acme
  tokenRef: {name: github, key: token}
  registration: JIT
  labels: [large-disk]
  maxRunners: 10
  podTemplateSpec:
    spec:
      # Lets the image's user, 1001, write to the volume.
      securityContext: {fsGroup: 1001}
      containers:
        - name: runner
          image: ghcr.io/actions/actions-runner:latest
          volumeMounts:
            - {name: work, mountPath: /home/runner/_work}
      volumes:
        - name: work
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 100Gi}
