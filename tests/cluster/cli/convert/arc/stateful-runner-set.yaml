apiVersion: actions.summerwind.dev/v1alpha1
kind: RunnerSet
metadata: {name: warm}
spec:
  repository: acme/widgets
  labels: [warm]
  githubAPICredentialsFrom:
    secretRef: {name: acme-github}
  serviceName: warm
  selector:
    matchLabels: {app: warm}
  template:
    metadata:
      labels: {app: warm}
    spec:
      containers:
        - {name: runner, volumeMounts: [{name: tools, mountPath: /opt/hostedtoolcache}]}
        - {name: docker, volumeMounts: [{name: layers, mountPath: /var/lib/docker}]}
  volumeClaimTemplates:
    - metadata: {name: tools}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
    - metadata: {name: layers}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
