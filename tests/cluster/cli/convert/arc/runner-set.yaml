apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: ci}
  - apiVersion: actions.github.com/v1alpha1
    kind: AutoscalingRunnerSet
    metadata:
      name: testers
      uid: 0b0e7c0e-5d55-4a0b-9d0c-1f6f0f3f2a11
      labels: {app.kubernetes.io/managed-by: Helm}
    spec:
      githubConfigUrl: https://github.example.com/acme/widgets
      githubConfigSecret: arc
      minRunners: 1
      maxRunners: 4
      listenerTemplate:
        spec: {priorityClassName: high}
      template:
        spec:
          serviceAccountName: ci
          initContainers:
            - {name: warm, image: busybox, command: [touch, /cache/ready], volumeMounts: [{name: cache, mountPath: /cache}]}
            - {name: dind, image: "docker:dind", restartPolicy: Always, securityContext: {privileged: true}}
          containers:
            - name: runner
              image: ghcr.io/actions/actions-runner:latest
              command: [/home/runner/run.sh]
              volumeMounts: [{name: cache, mountPath: /cache}]
          volumes:
            - {name: cache, emptyDir: {}}
          tolerations:
            - {key: ci, operator: Exists, effect: NoSchedule}
    status: {currentRunners: 1}
