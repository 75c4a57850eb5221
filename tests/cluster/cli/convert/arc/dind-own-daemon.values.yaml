githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
containerMode: {type: dind}
template:
  spec:
    containers:
      - {name: runner, image: acme/runner, command: [/home/runner/run.sh]}
      - name: dind
        image: docker:dind
        args: [dockerd, --mtu=1380]
        volumeMounts: [{name: dind-sock, mountPath: /run/docker}]
