githubConfigUrl: http://127.0.0.1:9/acme
githubConfigSecret: acme-github
maxRunners: 3
containerMode: {type: dind}
template:
  spec:
    containers:
      - {name: runner, image: acme/runner, command: [/home/runner/run.sh]}
    volumes:
      - name: work
        ephemeral:
          volumeClaimTemplate:
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Gi}}}
