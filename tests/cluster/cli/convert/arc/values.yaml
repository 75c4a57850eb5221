githubConfigUrl: https://github.example.com/acme
githubConfigSecret: arc
scaleSetLabels: [large]
maxRunners: 4
containerMode:
  type: dind
controllerServiceAccount: {namespace: arc-systems}
template:
  spec:
    serviceAccountName: ci
    initContainers:
      - {name: warm, image: busybox, command: [touch, /cache/ready], volumeMounts: [{name: cache, mountPath: /cache}]}
    volumes:
      - {name: cache, emptyDir: {}}
    tolerations:
      - {key: ci, operator: Exists, effect: NoSchedule}
