apiVersion: actions.summerwind.dev/v1alpha1
kind: HorizontalRunnerAutoscaler
metadata:
  name: builders-scaler
spec:
  scaleTargetRef: {kind: RunnerDeployment, name: builders}
  minReplicas: 2
  maxReplicas: 6
  scaleDownDelaySecondsAfterScaleOut: 300
  metrics:
    - {type: PercentageRunnersBusy, scaleUpThreshold: "0.75", scaleDownFactor: "0.5"}
  scheduledOverrides:
    # It lasts all week, so that it is open whenever the test runs.
    - startTime: "2024-01-01T08:00:00+01:00"
      endTime: "2024-01-08T08:00:00+01:00"
      recurrenceRule: {frequency: Weekly}
      minReplicas: 3
    - startTime: "2024-12-24T00:00:00Z"
      endTime: "2024-12-27T00:00:00Z"
      recurrenceRule: {frequency: Yearly}
      minReplicas: 1
---
apiVersion: actions.summerwind.dev/v1alpha1
kind: RunnerDeployment
metadata:
  name: builders
  labels: {team: build}
spec:
  template:
    metadata:
      annotations: {example.com/cost-centre: "0042"}
    spec:
      organization: acme
      labels: [builders]
      image: registry.example.com/runner:ubuntu-22.04
      githubAPICredentialsFrom:
        secretRef: {name: arc}
      serviceAccountName: ci
      dockerMTU: 1400
      dockerdContainerResources:
        limits: {memory: 2Gi}
      env:
        - {name: CI_CACHE, value: "yes"}
      initContainers:
        - {name: warm, image: busybox, command: [touch, /cache/ready], volumeMounts: [{name: cache, mountPath: /cache}]}
      volumeMounts:
        - {name: cache, mountPath: /cache}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: scripts, configMap: {name: scripts, optional: true, defaultMode: 0755}}
      tolerations:
        - {key: ci, operator: Exists, effect: NoSchedule}
      ephemeralContainers:
        - {name: debug, image: busybox}
