githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
template:
  spec:
    nodeSelector: {kubernetes.io/os: windows}
    containers:
      - {name: runner, image: acme/windows-runner}
