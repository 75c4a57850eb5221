apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: images}
spec:
  chart: {spec: {chart: gha-runner-scale-set}}
  values:
    githubConfigUrl: http://127.0.0.1:9/acme
    githubConfigSecret: acme-github
    maxRunners: 2
    labels: {cost-centre: 42}
    containerMode: {type: dind}
    template:
      spec:
        initContainers:
          - {name: chown, image: busybox, volumeMounts: [{name: work, mountPath: /work}]}
        containers:
          - {name: dind, image: "docker:27-dind"}
          - name: runner
            image: registry.example.com/runner
            volumeMounts: [{name: dind-sock, mountPath: /var/run}]
          - name: exporter
            image: registry.example.com/exporter
            volumeMounts:
              - {name: dind-sock, mountPath: /var/run}
              - {name: dind-externals, mountPath: /externals}
