runnerScaleSetName: acme-linux
githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
labels: {team: payments}
template:
  spec:
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {actions.github.com/scale-set-name: acme-linux}}
    containers:
      - {name: runner, image: acme/runner, command: [/home/runner/run.sh]}
