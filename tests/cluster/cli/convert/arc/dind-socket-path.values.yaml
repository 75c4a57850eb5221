githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
containerMode: {type: dind}
template:
  spec:
    containers:
      - name: runner
        image: acme/runner
        command: [/home/runner/run.sh]
        env: [{name: DOCKER_HOST, value: "unix:///var/run/docker.sock"}]
