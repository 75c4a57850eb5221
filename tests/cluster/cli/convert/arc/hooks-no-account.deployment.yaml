apiVersion: actions.summerwind.dev/v1alpha1
kind: RunnerDeployment
metadata: {name: acme-hooks}
spec:
  template:
    spec:
      organization: acme
      containerMode: kubernetes
      workVolumeClaimTemplate: {storageClassName: fast, accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}
